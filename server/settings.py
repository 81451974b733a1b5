"""Everything an operator can set. Each field is also a `REJOINDER_*` variable."""

from __future__ import annotations

import base64
import difflib
import ipaddress
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

_PREFIX = "REJOINDER_"
_SWITCH = TypeAdapter(bool)
_MIB = 1024 * 1024
_SHORTEST_WEBHOOK_KEY = 16
_CREDENTIALS = ("api_keys", "api_keys_file", "gateway_secret", "encryption_keys")


class SettingsError(ValueError):
    """A setting cannot be used. The message is one line, and holds no secret."""


def _split(value: Any) -> Any:
    if isinstance(value, str):
        return [entry.strip() for entry in re.split(r"[,\n]", value) if entry.strip()]
    return value


def _encryption_secrets(keys: tuple[SecretStr, ...]) -> list[bytes | None]:
    texts = [key.get_secret_value().rstrip("=") for key in keys]
    for number, text in enumerate(texts, 1):
        if not re.fullmatch(r"clear|[A-Za-z0-9+/_-]{43}", text):
            raise ValueError(
                f"key {number} is not 32 bytes in base64. Make one with `openssl rand -base64 32`"
            )
    return [None if text == "clear" else base64.urlsafe_b64decode(f"{text}=") for text in texts]


_List = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
_Secrets = Annotated[tuple[SecretStr, ...], NoDecode, BeforeValidator(_split)]
_Count = Annotated[int, Field(ge=1)]
_Seconds = Annotated[float, Field(gt=0, le=1e10, allow_inf_nan=False)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, frozen=True, hide_input_in_errors=True)

    # Listening
    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on.")
    workers: _Count = Field(1, description="Processes that share the port. More need Redis.")
    reload: bool = Field(False, description="Restart when a source file changes.")
    drain_seconds: float = Field(
        5,
        ge=0,
        allow_inf_nan=False,
        description="How long running turns may go on after SIGTERM before they are handed over.",
    )
    console: bool = Field(True, description="Serve the web console.")

    # The store. Its URL may hold a password.
    store: str = Field(
        "sqlite:///rejoinder.db",
        repr=False,
        description="Where conversations are kept: sqlite:///PATH, or a Redis URL.",
    )
    wait_replicas: int | None = Field(
        None,
        ge=0,
        description="Redis replicas that must have a commit before it is acknowledged. Unset, all "
        "that are attached to its master.",
    )
    wait_aof: bool = Field(
        False, description="Acknowledge a commit only once it is in Redis's append-only file."
    )
    allow_data_loss: bool = Field(
        False, description="Start on a Redis that may evict, or that keeps nothing over a restart."
    )
    encryption_keys: _Secrets = Field(
        (),
        description="Keys of 32 bytes in base64. The first encrypts stored data; any decrypts.",
    )
    retention_seconds: _Seconds = Field(
        30 * 86400, description="How long a conversation is kept after its last activity."
    )
    event_log_seconds: _Seconds = Field(
        3600, description="How long an ended stream can be resumed from the middle."
    )

    # Turns
    lease_seconds: _Seconds = Field(
        10, description="How long a replica may be silent before another takes over its turns."
    )
    max_attempts: _Count = Field(
        3, description="How often a turn may lose its process before it fails."
    )
    heartbeat_seconds: _Seconds = Field(
        15, description="How long a stream may be silent before a comment is sent on it."
    )
    socket_idle_seconds: _Seconds = Field(
        600, description="How long a WebSocket may stay open with no request."
    )
    cancel_on_disconnect: bool = Field(
        False, description="Cancel a foreground turn when its client disconnects."
    )
    mcp_approvals: bool = Field(
        False, description="Show tool approvals as mcp_approval_request items."
    )

    # Clients that cannot be changed
    always_store: bool = Field(
        False, description="Store a response although its request says store: false."
    )
    ignore_hosted_tools: bool = Field(
        False, description="Leave out tools such as web_search, instead of refusing the request."
    )
    ask_in_words: bool = Field(
        False, description="Ask in text, as NAME:chat does, if a client has no request_info tool."
    )

    # Gateways and browsers
    root_path: str = Field("", description="The path prefix under which a gateway serves the API.")
    trusted_proxies: _List = Field(
        (), description="Addresses or networks whose X-Forwarded-* headers are believed, or *."
    )
    cors_origins: _List = Field(
        (), description="Origins whose pages may call the API, such as https://app.example.com."
    )
    foundry: bool = Field(
        False,
        description="Serve as a hosted agent of Microsoft Foundry, taking its gateway's word for "
        "ids and users. The port is then PORT, or 8088.",
    )
    allowed_hosts: _List = Field(
        (), description="Host names accepted without authentication, besides the loopback ones."
    )

    # Authentication
    allow_unauthenticated: bool = Field(
        False, description="Listen beyond loopback although no authentication is configured."
    )
    api_keys: _Secrets = Field(
        (), description="Bearer keys: tenant:key, tenant/user:key or tenant/user/role+role:key."
    )
    api_keys_file: Path | None = Field(
        None, description="A file of such entries, one a line, each key as its SHA-256 in hex."
    )
    gateway_secret: SecretStr | None = Field(
        None,
        description="A gateway that sends this in X-Rejoinder-Gateway-Secret names the caller in "
        "X-Rejoinder-Tenant, X-Rejoinder-User and X-Rejoinder-Roles.",
    )
    tenant_agents: Annotated[dict[str, frozenset[str]], NoDecode] = Field(
        {},
        description="The agents that a tenant may use, as tenant:agent+agent. Tenants that are "
        "not listed may use all, unless there is an entry for the tenant *.",
    )
    metrics_tenant: str | None = Field(
        None,
        description="The one tenant that may read /metrics, which count all tenants' turns. "
        "Where there can be several tenants, no other can.",
    )

    # Webhooks. Their URL may hold a secret too.
    webhook_url: SecretStr | None = Field(
        None,
        description="Where to report requests for a role, and responses that no client waits on.",
    )
    webhook_secret: SecretStr | None = Field(
        None, description="What signs webhooks: whsec_, then at least 16 random bytes in base64."
    )

    # Limits
    max_body_bytes: _Count = Field(32 * _MIB, description="The largest request body.")
    max_bytes_in_flight: _Count = Field(
        128 * _MIB, description="The most bytes of large bodies that one process works on at once."
    )
    # What is accepted must be written again inside a stored record, and orjson stops at 254 levels.
    max_depth: int = Field(
        128, ge=8, le=200, description="The deepest nesting of a request's JSON."
    )
    max_items: _Count = Field(20_000, description="The most input items in one request.")
    max_checkpoint_bytes: _Count = Field(
        256 * _MIB, description="The largest checkpoint: a transcript with its journal."
    )
    max_steps: _Count = Field(100_000, description="The most steps in one turn.")
    max_turn_seconds: _Seconds = Field(
        3600, description="The longest that a turn may run. Waiting for an answer does not count."
    )
    max_turns: _Count = Field(25_000, description="The most turns that one process runs at once.")
    max_background_turns: _Count = Field(
        256, description="The most background turns that one process runs at once; others queue."
    )
    max_streams: _Count = Field(25_000, description="The most open streams of one process.")
    tenant_concurrent_turns: _Count | None = Field(
        None, description="The most turns that a tenant runs at once, across replicas."
    )
    tenant_requests_per_minute: _Count | None = Field(
        None, description="The most requests that a tenant makes in a minute, across replicas."
    )
    tenant_kept_events: _Count = Field(
        10_000,
        description="The most events that are kept for a tenant while no run waits for them.",
    )
    tenant_tokens_per_day: _Count | None = Field(
        None, description="The tokens in a day (UTC) past which a tenant's new turns are refused."
    )

    # Logs
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="The least severe level that is logged."
    )
    log_format: Literal["auto", "json", "text"] = Field(
        "auto", description="JSON lines or plain text; auto is text on a terminal, else JSON."
    )
    log_content: bool = Field(False, description="Log what users and agents say, too.")
    trace_content: bool = Field(
        False, description="Keep steps' arguments and results, and models' prompts, in traces."
    )

    @property
    def encryption_secrets(self) -> list[bytes | None]:
        """None stands for the word `clear`."""
        return _encryption_secrets(self.encryption_keys)

    @field_validator("encryption_keys")
    @classmethod
    def _keys(cls, keys: tuple[SecretStr, ...]) -> tuple[SecretStr, ...]:
        if keys and not any(_encryption_secrets(keys)):
            raise ValueError("it has no key. Make one with `openssl rand -base64 32`")
        return keys

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A blank value is an unset one, unless that would switch a protection off."""
        kept = {}
        for name, value in given.items():
            if isinstance(value, str):
                value = value.strip()
            if name in _CREDENTIALS and value is not None and not _split(value):
                raise ValueError(
                    f"{_label(name)} is set but empty. Give it a value, or unset it altogether."
                )
            # Kubernetes sets REJOINDER_PORT=tcp://... in every pod near a service of that name.
            if value != "" and not (name == "port" and str(value).startswith("tcp://")):
                kept[name] = value
        if "port" not in kept and _SWITCH.validate_python(kept.get("foundry", False)):
            kept["port"] = os.environ.get("PORT") or 8088
        return kept

    @field_validator("log_level", "log_format", mode="before")
    @classmethod
    def _lower(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("webhook_url")
    @classmethod
    def _web_address(cls, value: SecretStr | None) -> SecretStr | None:
        try:
            url = value and urlsplit(value.get_secret_value())
            usable = not url or (url.scheme in ("http", "https") and url.hostname and url.port != 0)
        except ValueError:
            usable = False
        if not usable:
            raise ValueError("it is not a URL such as https://example.com/hooks")
        return value

    @field_validator("webhook_secret")
    @classmethod
    def _signing_secret(cls, value: SecretStr | None) -> SecretStr | None:
        if value is not None:
            webhook_key(value)
        return value

    @model_validator(mode="after")
    def _webhooks_are_signed(self) -> Settings:
        if self.webhook_url is not None and self.webhook_secret is None:
            raise ValueError(f"{_label('webhook_secret')} is needed to sign webhooks.")
        if self.webhook_secret is not None and self.webhook_url is None:
            raise ValueError(f"{_label('webhook_url')} is needed, as there is a webhook secret.")
        return self

    @field_validator("root_path")
    @classmethod
    def _prefix(cls, value: str) -> str:
        if not re.fullmatch(r"[\w./~-]*", value, re.ASCII):
            raise ValueError(f"{value!r} is not a path prefix such as /agents")
        return f"/{value.strip('/')}".rstrip("/")

    @field_validator("trusted_proxies")
    @classmethod
    def _networks(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        for value in values:
            if value != "*":
                ipaddress.ip_network(value)
        return values

    @field_validator("cors_origins")
    @classmethod
    def _origins(cls, values: tuple[str, ...]) -> tuple[str, ...]:
        origins = tuple(value.lower().rstrip("/") for value in values)
        for origin in origins:
            if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s*]+", origin):
                raise ValueError(f"{origin!r} is not an origin such as https://app.example.com")
        return origins

    @field_validator("tenant_agents", mode="before")
    @classmethod
    def _grants(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        grants: dict[str, set[str]] = {}
        for entry in _split(value):
            tenant, colon, agents = entry.partition(":")
            # Read as names, JSON or quotes would list no real tenant, and so restrict nobody.
            if not (colon and tenant) or tenant[0] in "{[\"'":
                raise ValueError(f"{entry!r} is not of the form tenant:agent+agent, without quotes")
            names = (name.strip() for name in agents.split("+"))
            grants.setdefault(tenant.strip(), set()).update(filter(None, names))
        return grants


def webhook_key(secret: SecretStr) -> bytes:
    text = secret.get_secret_value()
    try:
        key = base64.b64decode(text.removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if not text.startswith("whsec_") or len(key) < _SHORTEST_WEBHOOK_KEY:
        raise ValueError(
            f"it must be whsec_ and then at least {_SHORTEST_WEBHOOK_KEY} bytes in base64. Make "
            "one with: echo whsec_$(openssl rand -base64 32)"
        )
    return key


def load_settings(**overrides: Any) -> Settings:
    """Read the environment. An override wins over its variable, unless it is None."""
    for name in overrides:
        if name not in Settings.model_fields:
            close = difflib.get_close_matches(name, Settings.model_fields, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise SettingsError(f"There is no setting {name!r}.{hint}")
    try:
        return Settings(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
    # Raised out here, so that pydantic's error, which holds the secrets, is not its context.
    reason = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        raise SettingsError(reason)
    name = str(problem["loc"][0])
    if problem["type"] != "value_error" and name not in (*_CREDENTIALS, "store"):
        reason += f"; it is {problem['input']!r:.80}"
    raise SettingsError(f"{_label(name)}: {reason}.")


def _label(name: str) -> str:
    return f"The setting {name} ({_PREFIX}{name.upper()})"
