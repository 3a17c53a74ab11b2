"""Settings. A flag beats the environment (DICOMNODE_*), which beats the TOML file."""

import ipaddress
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, IPvAnyAddress, SecretStr, ValidationError, model_validator
from pydantic_settings import EnvSettingsSource, SettingsError

from dicomnode.errors import UsageError, describe_invalid
from dicomnode.settings.peers import (
    REPLAY_TITLE,
    AnyCase,
    Caller,
    Destination,
    FilePath,
    OneOrMore,
    Peer,
    Seconds,
    Table,
    Title,
    Tls,
    Waits,
)
from dicomnode.settings.web import LOOPBACK, Web

# A replay sends each case whole, so nothing more is on its way.
_REPLAY_WAITS = {"insufficient_s": 5.0, "irregular_s": 5.0}


def _check_description(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,42}", text):
        raise ValueError("it has at most 42 ASCII characters, and no backslash")
    if not re.search(r"(?<![a-z])ai(?![a-z])", text, re.IGNORECASE) or "research" not in text.lower():
        raise ValueError("it must say 'AI' and 'research'")
    return text


class SeriesLabel(Table):
    """A site's own number and description for the series of one output."""

    number: int | None = Field(default=None, ge=1, lt=2**31)
    description: Annotated[str, AfterValidator(_check_description)] | None = None


class Settings(Table):
    """All that the administrator can set. `deploy/dicomnode.toml` explains each key."""

    ae_title: Title = "DICOMNODE"
    bind: IPvAnyAddress = LOOPBACK
    port: int = Field(default=11112, ge=0, le=65535)
    tls: Tls | None = None
    callers: tuple[Caller, ...] = ()
    max_associations: int = Field(default=64, ge=1, le=512)
    idle_timeout_s: Seconds = Field(default=120, gt=0)
    waits: Waits = Waits()

    send_to: Annotated[tuple[Peer, ...], OneOrMore] = ()
    destinations: tuple[Destination, ...] = ()
    replay_to: Peer | None = None
    series: dict[str, SeriesLabel] = Field(default_factory=dict)
    report_template: FilePath | None = None

    data_dir: FilePath = Path("dicomnode-data")
    database_url: SecretStr | None = None
    retention_days: float = Field(default=14, ge=0)
    record_retention_days: float = Field(default=730, ge=0)
    min_free_mb: int = Field(default=1024, ge=0)
    worker_timeout_s: Seconds = Field(default=20, ge=2)
    web: Web = Field(default_factory=Web)

    pipeline: str = "prostate"
    models: FilePath | None = None
    device: Annotated[Literal["auto", "cuda", "cpu"], AnyCase] = "auto"
    threads: int | None = Field(default=None, ge=1, le=256)
    analysis: dict[str, Any] = Field(default_factory=dict)
    analysis_timeout_s: Seconds = Field(default=120, gt=0)

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if not self.bind.is_loopback and (not self.callers or any(caller.address is None for caller in self.callers)):
            raise ValueError(
                f"bind: to listen on {self.bind}, list each allowed sender in the configuration file, "
                "as a [[callers]] table with its ae_title and address"
            )
        if self.tls and not self.tls.certificate:
            raise ValueError("tls: it needs a certificate")
        peers = [destination.address for destination in self.all_destinations if destination.address]
        places = {(peer.host, peer.port) for peer in peers}
        if self.replay_to and (self.replay_to.host, self.replay_to.port) in places:
            raise ValueError("replay_to: it is also a destination, but results of a replay must never reach the PACS")
        names = [destination.name for destination in self.all_destinations] + [str(self.replay_to)]
        repeated = [name for name in names if names.count(name) > 1]
        if repeated:
            raise ValueError(f"destinations: two are named '{repeated[0]}'")
        return self

    @property
    def all_destinations(self) -> list[Destination]:
        """Those of `send_to`, and then the named ones."""
        return [*map(Destination.automatic, dict.fromkeys(self.send_to)), *self.destinations]

    def waits_for(self, title: str) -> Waits:
        """A caller's own waits come before the node's."""
        defaults = _REPLAY_WAITS if title == REPLAY_TITLE else {}
        waits = Waits(**defaults | self.waits.model_dump(exclude_unset=True))
        for caller in self.callers:
            if caller.ae_title == title:
                waits = waits.model_copy(update=caller.waits.model_dump(exclude_unset=True))
        return waits

    def max_study_age_days(self, title: str) -> int | None:
        """None if this caller's studies may be of any age."""
        return next((caller.max_study_age_days for caller in self.callers if caller.ae_title == title), None)

    def titles_at(self, address: str) -> set[str]:
        """The calling titles that are listed for an address."""
        peer = ipaddress.ip_address(address)
        peer = getattr(peer, "ipv4_mapped", None) or peer
        return {caller.ae_title for caller in self.callers if caller.address and peer in caller.address}

    def why_refused(self, title: str, address: str) -> str | None:
        """None for a caller that may come in."""
        if title == REPLAY_TITLE and self.replay_to is None:
            return "no replay_to destination is configured"
        if self.bind.is_loopback or title in self.titles_at(address):
            return None
        return "it is not among the [[callers]]"


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Flags that are None were not given. Relative paths start from the file's folder, except those of flags."""
    try:
        from_file = tomllib.loads(config.read_text(encoding="utf-8-sig")) if config else {}
    except OSError as error:
        raise UsageError(f"cannot read {config}: {error.strerror}") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{config} is not valid TOML in UTF-8: {error}") from error
    given = {name: value for name, value in flags.items() if value is not None}
    given |= {name: value.absolute() for name, value in given.items() if isinstance(value, Path)}
    environment = EnvSettingsSource(Settings, env_prefix="DICOMNODE_", env_nested_delimiter="__")  # type: ignore[arg-type]
    try:
        return Settings.model_validate(
            merged(merged(from_file, environment()), given), context={"folder": config.parent if config else ""}
        )
    except SettingsError as error:
        raise UsageError(f"bad setting in the environment: {error}; lists and tables are written as JSON") from error
    except ValidationError as error:
        raise UsageError(f"bad setting: {describe_invalid(error)}") from error


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Two tables as one. Where both have a key, the second wins."""
    tables = {key for key in base.keys() & over.keys() if isinstance(base[key], dict) and isinstance(over[key], dict)}
    return base | over | {key: merged(base[key], over[key]) for key in tables}
