"""The RUNBELL_* variables, checked once at start-up."""

import base64
import json
import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from runbell.core.alerts.routing import DEFAULT_EVENTS, SHORT_NAMES
from runbell.core.duration import parse_duration
from runbell.core.errors import InvalidInput
from runbell.core.money.overrides import read_overrides
from runbell.core.staging import staging_buckets

_CHANNEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_MAX_SEND_TIMEOUT = 15.0
_MENTION_IDS = {
    "slack": (r"[UWS][A-Z0-9]{6,20}", "a member's id, such as U024BE7LH, or a group's, such as SAZ94GDB8"),
    "google_chat": (r"(users/)?[0-9]{1,30}", "a user's number, such as 123456789"),
}


def _seconds(value: Any) -> Any:
    return parse_duration(value) if isinstance(value, str) else value


def _names(value: Any) -> Any:
    """Separated by commas or spaces. A JSON list reads the same way."""
    return re.findall(r"""[^\s,"'\[\]]+""", value) if isinstance(value, str) else value


def _buckets(value: str) -> str:
    staging_buckets(value)
    return value.removeprefix("gs://").rstrip("/")


def _base_url(value: Any) -> Any:
    return value.rstrip("/") if isinstance(value, str) else value


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _label(text: str) -> str:
    if not re.fullmatch(r"[\w-]{0,63}", text) or text != text.lower():
        raise ValueError("no job can have this label. Use up to 63 small letters, digits, _ and -")
    return text


def _json(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError as error:
        raise ValueError(
            f"not JSON at line {error.lineno}, column {error.colno}. "
            'Write it like {"ml-team": {"kind": "slack", "url": "…", "default": true}}'
        ) from None


def _channel_name(name: str) -> str:
    """It becomes part of a Pub/Sub subscription's name."""
    if not _CHANNEL_NAME.fullmatch(name):
        raise ValueError(
            "a channel's name is 1-63 letters, digits and _ . - and starts with none of those three"
        )
    return name


def _event_name(name: str) -> str:
    if name not in SHORT_NAMES and not name.startswith("runbell."):
        raise ValueError(f"not an event. Use a full type, or one of: {', '.join(SHORT_NAMES)}")
    return name


def _web_url(url: SecretStr) -> SecretStr:
    try:
        parts = urlsplit(url.get_secret_value())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or re.search(r"\s", url.get_secret_value()):
        raise ValueError("needs a whole URL that starts with https:// or http://")
    return url


def _signing_key(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().removeprefix("whsec_").rstrip("=")
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise ValueError("not base64. Make one with: echo whsec_$(openssl rand -base64 32)")
    return SecretStr(f"whsec_{base64.b64encode(key).decode()}")


Secret = Annotated[
    SecretStr, BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)
]
_Label = Annotated[str, BeforeValidator(_as_text), AfterValidator(_label)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Project = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.:-]*$")]
BaseUrl = Annotated[str, BeforeValidator(_base_url), Field(pattern=r"^https?://\S+$")]


class ChannelSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    kind: Literal["slack", "google_chat", "webhook", "apprise"]
    url: Secret
    secret: Annotated[Secret, AfterValidator(_signing_key)] | None = None
    default: bool = False
    events: tuple[Annotated[str, AfterValidator(_event_name)], ...] = DEFAULT_EVENTS
    labels: dict[_Label, _Label] = Field(default_factory=dict)
    mentions: dict[str, Annotated[str, BeforeValidator(_as_text)]] = Field(default_factory=dict)
    digest: Annotated[float, BeforeValidator(_seconds), Field(ge=0, le=86400)] | None = None

    @property
    def period(self) -> float:
        """Of its digests, or 0 if it has none."""
        return (60.0 if self.kind in _MENTION_IDS else 0.0) if self.digest is None else self.digest

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind != "apprise":
            _web_url(self.url)
        elif "://" not in self.url.get_secret_value():
            raise ValueError("needs an Apprise URL, such as discord://ID/TOKEN")
        if self.kind == "webhook" and self.secret is None:
            raise ValueError("needs a secret. Make one with: echo whsec_$(openssl rand -base64 32)")
        if self.kind != "webhook" and self.secret is not None:
            raise ValueError("only a webhook takes a secret. Leave it out")
        if self.kind == "webhook" and self.digest:
            raise ValueError("digest: a webhook always gets each event by itself. Leave it out")
        if self.mentions and self.kind not in _MENTION_IDS:
            raise ValueError("mentions: only slack and google_chat take them. Leave them out")
        for number, chat_id in enumerate(self.mentions.values(), 1):
            pattern, example = _MENTION_IDS[self.kind]
            if not re.fullmatch(pattern, chat_id):
                raise ValueError(
                    f"mentions: entry {number} is not an id, and a name notifies nobody. Use {example}"
                )
        return self


Channels = dict[Annotated[str, AfterValidator(_channel_name)], ChannelSettings]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="RUNBELL_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    project: Project
    location: Annotated[str, Field(pattern=r"^[a-z]+(-[a-z]+)+[0-9]+$")] = "us-central1"
    other_projects: Annotated[tuple[Project, ...], NoDecode, BeforeValidator(_names)] = ()
    service_accounts: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_names)] = ()
    deployment: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]{0,62}$")] = "runbell"
    staging_bucket: Annotated[str, AfterValidator(_buckets)] | None = None
    log_views: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_names)] = ()
    call_timeout: Duration = 30.0
    settle: Duration = 120.0
    retention: Duration = 90 * 86400.0
    submarine_url: BaseUrl | None = None
    submarine_token: SecretStr | None = None
    dashboard_url: BaseUrl | None = None
    emulator_url: BaseUrl | None = None
    channels: Annotated[Channels, NoDecode, BeforeValidator(_json)] = Field(default_factory=dict)
    prices: Annotated[dict[str, float], NoDecode, BeforeValidator(read_overrides)] = Field(
        default_factory=dict
    )
    heartbeat_url: Annotated[Secret, AfterValidator(_web_url)] | None = None

    @property
    def send_timeout(self) -> float:
        """For one call to a channel or to the heartbeat's URL."""
        return min(self.call_timeout, _MAX_SEND_TIMEOUT)


def load_settings(**overrides: Any) -> Settings:
    """Raises InvalidInput. It names variables and never their values, which may be secret."""
    try:
        return Settings(**overrides)
    except SettingsError as error:
        raise InvalidInput(f"A RUNBELL_* variable cannot be read: {error}.") from None
    except ValidationError as error:
        raise InvalidInput(*(_problem(found) for found in error.errors())) from None


def _problem(found: Any) -> str:
    first, *rest = found["loc"]
    # A URL may have been put where a key belongs.
    keys = [str(key) if _CHANNEL_NAME.fullmatch(str(key)) else "…" for key in rest if key != "[key]"]
    place = ".".join([f"RUNBELL_{str(first).upper()}", *keys])
    if found["type"] == "missing":
        return f"{place} is not set, and is required."
    return f"{place}: {found['msg'].removeprefix('Value error, ').rstrip('.')}."
