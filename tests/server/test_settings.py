import traceback

import pytest

from rejoinder.server.settings import Settings, SettingsError, load_settings


def test_every_setting_is_described():
    assert [name for name, field in Settings.model_fields.items() if not field.description] == []


def test_variables_are_read_and_overrides_win(monkeypatch):
    for name, value in {
        "PORT": "9000",
        "WORKERS": "2",
        "LEASE_SECONDS": " ",
        "CONSOLE": "off",
        "LOG_LEVEL": "DEBUG",
        "ROOT_PATH": "agents/",
        "CORS_ORIGINS": "https://A.example/, http://localhost:3000,",
        "TENANT_AGENTS": "acme:refund+support, *:faq",
    }.items():
        monkeypatch.setenv(f"REJOINDER_{name}", value)
    settings = load_settings(workers=3, port=None)
    assert (settings.port, settings.workers, settings.lease_seconds) == (9000, 3, 10)
    assert (settings.console, settings.log_level, settings.root_path) == (False, "debug", "/agents")
    assert settings.cors_origins == ("https://a.example", "http://localhost:3000")
    assert settings.tenant_agents == {"acme": {"refund", "support"}, "*": {"faq"}}


def test_the_port_variable_that_kubernetes_injects_is_ignored(monkeypatch):
    monkeypatch.setenv("REJOINDER_PORT", "tcp://10.0.0.1:80")
    assert load_settings().port == 8000


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        ({"lease_second": 1}, "Did you mean 'lease_seconds'"),
        ({"lease_seconds": "10s"}, "REJOINDER_LEASE_SECONDS.*'10s'"),
        ({"lease_seconds": "nan"}, "REJOINDER_LEASE_SECONDS"),
        ({"workers": 0}, "REJOINDER_WORKERS.*greater than or equal to 1"),
        ({"cors_origins": "example.com"}, "not an origin"),
        ({"trusted_proxies": "nginx"}, "'nginx' does not appear to be"),
        ({"tenant_agents": "acme"}, "tenant:agent"),
        ({"tenant_agents": '{"acme": ["faq"]}'}, "tenant:agent"),
        ({"tenant_agents": '"acme:faq"'}, "without quotes"),
    ],
)
def test_a_bad_setting_is_one_clear_line(overrides, said):
    with pytest.raises(SettingsError, match=said) as caught:
        load_settings(**overrides)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["API_KEYS", "API_KEYS_FILE", "GATEWAY_SECRET"])
@pytest.mark.parametrize("blank", ["", " ", ","])
def test_a_blank_credential_never_means_no_authentication(monkeypatch, name, blank):
    monkeypatch.setenv(f"REJOINDER_{name}", blank)
    with pytest.raises(SettingsError, match=f"REJOINDER_{name}.* is set but empty"):
        load_settings()


def test_secrets_show_in_no_repr_and_no_error():
    secrets = {"api_keys": "a:hunter2", "gateway_secret": "hunter2", "store": "redis://:hunter2@h"}
    assert "hunter2" not in repr(load_settings(**secrets))
    for mistake in ({"port": "x"}, {"api_keys": {"a": "hunter2"}}, {"api_keys_file": ""}):
        with pytest.raises(SettingsError) as caught:
            load_settings(**secrets | mistake)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))
