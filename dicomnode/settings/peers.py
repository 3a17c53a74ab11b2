"""The settings that name other systems: who may call, and where results go."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    IPvAnyNetwork,
    SecretStr,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from dicomnode.errors import UsageError, describe_invalid

REPLAY_TITLE = "REPLAY"


def _check_title(title: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title.strip()):
        raise ValueError(f"'{title}' is not an AE title, which has 1 to 16 ASCII characters and no backslash")
    return title.strip()


def _from_the_files_folder(path: Path, info: ValidationInfo) -> Path:
    context = info.context or {}
    return Path(context.get("folder", "")) / path.expanduser()


def _without_login(url: HttpUrl) -> HttpUrl:
    if url.username or url.password:
        raise ValueError("a URL is shown in messages, so put its login in `authorization`")
    return url


Title = Annotated[str, AfterValidator(_check_title)]
Seconds = Annotated[float, Field(ge=0, le=86400)]
FilePath = Annotated[Path, AfterValidator(_from_the_files_folder)]
Url = Annotated[HttpUrl, AfterValidator(_without_login)]
AnyCase = BeforeValidator(lambda name: name.strip().lower() if isinstance(name, str) else name)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Table(BaseModel):
    """A table of the configuration file. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Tls(Table):
    """The PEM files for one side of a TLS connection."""

    certificate: FilePath | None = None
    key: FilePath | None = None
    ca: FilePath | None = None
    """The other side's certificate must be signed by one of these."""


class Peer(Table):
    """Another DICOM system. It can be written as AE@HOST:PORT."""

    ae_title: Title
    host: str = Field(min_length=1)
    port: int = Field(ge=1, le=65535)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        match = re.fullmatch(r"(?P<ae_title>.+)@\[?(?P<host>[^@\s]+?)\]?:(?P<port>\d+)", value.strip())
        if not match:
            raise ValueError(f"'{value}' is not of the form AE@HOST:PORT")
        return match.groupdict()

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


def parse_peer(text: str, option: str) -> Peer:
    """Reads AE@HOST:PORT from the command line. An error names the option."""
    try:
        return Peer.model_validate(text)
    except ValidationError as error:
        raise UsageError(f"{option}: {describe_invalid(error)}") from error


class Release(StrEnum):
    """When a destination gets a result: at once, after a reader's review, or never."""

    AUTOMATIC = "automatic"
    HELD = "held"
    OFF = "off"


class Destination(Table):
    """A system that gets results, by C-STORE, by STOW-RS or as a webhook."""

    name: str = Field(min_length=1, max_length=300)
    """Deliveries are recorded under it, so its address can change while they wait."""
    address: Peer | None = None
    stow_url: Url | None = None
    webhook_url: Url | None = None
    authorization: SecretStr | None = None
    tls: Tls | None = None
    outputs: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] | None = None
    release: Annotated[Release, AnyCase] | None = None
    callers: Annotated[tuple[Title, ...], OneOrMore, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if sum(way is not None for way in (self.address, self.stow_url, self.webhook_url)) != 1:
            raise ValueError("give exactly one of address, stow_url and webhook_url")
        if self.tls and self.url and self.url.scheme != "https":
            raise ValueError("tls is set, so the URL must start with https")
        if self.webhook_url and self.outputs:
            raise ValueError("a webhook takes no outputs")
        if self.address and self.authorization:
            raise ValueError("authorization goes with stow_url or webhook_url")
        return self

    @property
    def url(self) -> HttpUrl | None:
        """Its URL, unless it is reached by C-STORE."""
        return self.stow_url or self.webhook_url

    @classmethod
    def automatic(cls, address: Peer) -> Self:
        """The destination that `send_to` stands for."""
        return cls(name=str(address), address=address, release=Release.AUTOMATIC)


class Waits(Table):
    """How long a study must be quiet before its result is sent."""

    insufficient_s: Seconds = 900
    paused_s: Seconds = 600
    irregular_s: Seconds = 30
    complete_s: Seconds = 2


class Caller(Table):
    """A system that may send studies, with its own waits and limit on age."""

    ae_title: Title
    address: IPvAnyNetwork | None = None
    waits: Waits = Waits()
    max_study_age_days: int | None = Field(default=None, ge=0)
