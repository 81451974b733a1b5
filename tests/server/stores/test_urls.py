import pytest

from rejoinder.server.stores import open_store, redact


@pytest.mark.parametrize(
    "url",
    [
        "redis://",
        "redis://:6380/1/",
        "unix://:pass@/run/redis@1.sock?db=2",
        "rediss://host?ssl_cert_reqs=optional&ssl_min_version=772&ssl_ciphers=HIGH",
        "rediss://host?ssl_exclude_verify_flags=VERIFY_X509_STRICT",
        "redis://localhost",
        "redis://[::1]:6380/2",
        "REDIS://user:pass@my_redis.internal.:6379/",
        "rediss://:pass@host?ssl_check_hostname=false",
        "redis+sentinel://:pass@a,b:26380/main/1?sentinel_username=u&sentinel_password=p",
        "rediss+sentinel://a/main",
        "rediss+cluster://a:7000,b:7001/0",
    ],
)
def test_each_form_of_redis_url_names_a_shared_store(url):
    assert open_store(url).shared


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "must start with"),
        ("localhost:6379", "must start with"),
        ("postgres://user:hunter2@host/db", "must start with"),
        ("sqlite://store.db", "must name a file"),
        ("sqlite:///", "must name a file"),
        ("sqlite:///:memory:", "must name a file"),
        ("redis+cluster://", "HOST:PORT"),
        ("unix://", "names no socket"),
        ("redis://host?db=one", "Invalid value for 'db'"),
        ("redis+cluster://host?db=1", "only database 0"),
        ("redis://user:hunter2", "HOST:PORT"),
        ("redis://host:65536", "HOST:PORT"),
        ("redis://a..b", "HOST:PORT"),
        ("redis://:hunter2/x@host", "%2F"),
        ("redis://:x?hunter2@host", "%3F"),
        ("redis://:hunter2#x@host", "%23"),
        ("redis://host/one", "must be a number"),
        ("redis://a,b", "several hosts"),
        ("redis://host?pasword=hunter2", "unknown option"),
        ("redis://host?ssl_ca_certs=ca.pem", "start it with rediss"),
        ("redis://host?sentinel_password=hunter2", "sentinel:// only"),
        ("redis+sentinel://host", "no Sentinel service"),
        ("redis+cluster://host/1", "only database 0"),
        ("rediss://host?ssl_ca_certs=/no/such.pem", "ssl_ca_certs cannot be loaded"),
        ("rediss://host?ssl_keyfile=key.pem", "needs ssl_certfile"),
        ("rediss://host?ssl_cert_reqs=maybe", "required or none"),
    ],
)
def test_a_bad_url_gets_one_line_with_the_cause_and_no_password(url, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        open_store(url)
    assert "\n" not in str(raised.value) and "hunter2" not in str(raised.value)


def test_replicas_that_cannot_exist_are_not_waited_for():
    with pytest.raises(ValueError, match="SQLite has no replicas"):
        open_store("sqlite:///store.db", wait_replicas=1)
    with pytest.raises(ValueError, match="0 or more"):
        open_store("redis://host", wait_replicas=-1)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("redis://host:6379/0", "redis://host:6379/0"),
        ("sqlite:////home/me@work/a.db", "sqlite:////home/me@work/a.db"),
        ("redis://user:hunter2@host", "redis://user:***@host"),
        ("unix:///run/redis.sock?password=hunter2", "unix:///run/redis.sock?password=***"),
        ("redis://hunter2@host", "redis://***@host"),
        ("redis://:h@u/n?t#e:r@host/0", "redis://:***@host/0"),
        ("user:hunter2@host", "user:***@host"),
        (
            "redis+sentinel://:hunter2@a,b/main?sentinel_password=x@y&sentinel_username=u",
            "redis+sentinel://:***@a,b/main?sentinel_password=***&sentinel_username=u",
        ),
    ],
)
def test_redacting_hides_every_password(url, shown):
    assert redact(url) == shown
