"""Settings. A flag beats the environment (DICOMNODE_*), which beats the TOML file."""

import ipaddress
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyAddress,
    IPvAnyNetwork,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from dicomnode.errors import UsageError, describe_invalid

REPLAY_TITLE = "REPLAY"


def _check_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise ValueError(f"'{title}' is not an AE title, which has 1 to 16 ASCII characters and no backslash")
    return title.strip()


Title = Annotated[str, AfterValidator(_check_title)]
Seconds = Annotated[float, Field(ge=0, le=86400)]


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Destination(_Table):
    ae_title: Title
    host: str = Field(min_length=1)
    port: int = Field(ge=1, le=65535)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (match := re.fullmatch(r"(.+)@\[?([^@\s]+?)\]?:(\d+)", value.strip())):
            raise ValueError(f"'{value}' is not of the form AE@HOST:PORT")
        return dict(zip(("ae_title", "host", "port"), match.groups(), strict=True))

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


def parse_destination(text: str, option: str) -> Destination:
    try:
        return Destination.model_validate(text)
    except ValidationError as error:
        raise UsageError(f"{option}: {describe_invalid(error)}") from error


class Waits(_Table):
    """How long a study must be quiet before its result is sent."""

    insufficient_s: Seconds = 900
    paused_s: Seconds = 600
    irregular_s: Seconds = 30
    complete_s: Seconds = 2


# A replay sends each case whole, so nothing more is on its way.
_REPLAY_WAITS = {"insufficient_s": 5.0, "irregular_s": 5.0}


class Caller(_Table):
    ae_title: Title
    address: IPvAnyNetwork | None = None
    waits: Waits = Waits()


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DICOMNODE_", env_nested_delimiter="__", extra="forbid", frozen=True)

    ae_title: Title = "DICOMNODE"
    bind: IPvAnyAddress = ipaddress.IPv4Address("127.0.0.1")
    port: int = Field(default=11112, ge=0, le=65535)
    data_dir: Path = Path("dicomnode-data")
    send_to: tuple[Destination, ...] = ()
    replay_to: Destination | None = None
    callers: tuple[Caller, ...] = ()
    waits: Waits = Waits()
    pipeline: str = "prostate"
    models: Path | None = None
    device: Annotated[Literal["auto", "cuda", "cpu"], BeforeValidator(lambda name: str(name).lower())] = "auto"
    analysis: dict[str, Any] = Field(default_factory=dict)
    analysis_timeout_s: Seconds = Field(default=120, gt=0)

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if not self.bind.is_loopback and (not self.callers or any(caller.address is None for caller in self.callers)):
            raise ValueError(
                f"bind: to listen on {self.bind}, list each allowed sender in the configuration file, "
                "as a [[callers]] table with its ae_title and address"
            )
        if self.replay_to and any(
            (one.host, one.port) == (self.replay_to.host, self.replay_to.port) for one in self.send_to
        ):
            raise ValueError("replay_to: it is also in send_to, but results of a replay must never reach the PACS")
        return self

    def waits_for(self, title: str) -> Waits:
        own = _REPLAY_WAITS if title == REPLAY_TITLE else {}
        waits = Waits(**own | self.waits.model_dump(exclude_unset=True))
        for caller in self.callers:
            if caller.ae_title == title:
                waits = waits.model_copy(update=caller.waits.model_dump(exclude_unset=True))
        return waits

    def why_refused(self, title: str, address: str) -> str | None:
        if title == REPLAY_TITLE and self.replay_to is None:
            return "no replay_to destination is configured"
        peer = ipaddress.ip_address(address)
        peer = getattr(peer, "ipv4_mapped", None) or peer
        listed = any(caller.ae_title == title and caller.address and peer in caller.address for caller in self.callers)
        return None if self.bind.is_loopback or listed else "it is not among the [[callers]]"


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given. Relative paths in the file are relative to the file."""
    try:
        from_file = tomllib.loads(config.read_text(encoding="utf-8-sig")) if config else {}
    except OSError as error:
        raise UsageError(f"cannot read {config}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{config} is not valid TOML in UTF-8: {error}") from error
    for key in ("data_dir", "models"):
        if config and isinstance(from_file.get(key), str):
            from_file[key] = config.parent / Path(from_file[key]).expanduser()
    if isinstance(from_file.get("send_to"), str):
        from_file["send_to"] = [from_file["send_to"]]
    try:
        given = merged(from_file, EnvSettingsSource(Settings)())
        return Settings(**given | {name: value for name, value in flags.items() if value is not None})
    except SettingsError as error:
        raise UsageError(f"bad setting in the environment: {error}; lists and tables are written as JSON") from error
    except ValidationError as error:
        raise UsageError(f"bad setting: {describe_invalid(error)}") from error


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    tables = {key for key in base.keys() & over.keys() if isinstance(base[key], dict) and isinstance(over[key], dict)}
    return base | over | {key: merged(base[key], over[key]) for key in tables}
