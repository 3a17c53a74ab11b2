"""The `[web]` table of the configuration."""

import ipaddress
from enum import StrEnum
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, IPvAnyAddress, SecretStr, model_validator

from dicomnode.settings.peers import AnyCase, OneOrMore, Table, Tls

DEFAULT_WEB_PORT = 8112
LOOPBACK = ipaddress.IPv4Address("127.0.0.1")
LOGIN_NAME_PATTERN = r"^[^\x00-\x1f\x7f\\]{1,64}$"
"""A login's name goes into reports, so it must be valid as a DICOM person name."""


class Role(StrEnum):
    """What a login may do."""

    READER = "reader"
    """Looks at studies, and reviews and releases them."""
    ADMINISTRATOR = "administrator"
    """Also resends, reruns, withdraws and confirms."""


def _check_hash(text: SecretStr) -> SecretStr:
    if not text.get_secret_value().startswith("$argon2"):
        raise ValueError("it is not a password hash; make one with `dicomnode password`")
    return text


class Login(Table):
    """One entry of `[web.users]`."""

    password: Annotated[SecretStr, AfterValidator(_check_hash)]
    """An Argon2 hash."""
    role: Annotated[Role, AnyCase]


def _as_login(entry: object) -> object:
    """A bare hash has all rights."""
    if isinstance(entry, str):
        return {"password": _check_hash(SecretStr(entry)), "role": Role.ADMINISTRATOR}
    return entry


class Web(Table):
    """Where the page is served, and who may use it."""

    enabled: bool = True
    bind: IPvAnyAddress = LOOPBACK
    port: int | None = Field(default=None, ge=0, le=65535)
    hosts: Annotated[tuple[Annotated[str, AnyCase], ...], OneOrMore] = ()
    """The names by which browsers reach the page."""
    tls: Tls | None = None
    users: dict[Annotated[str, Field(pattern=LOGIN_NAME_PATTERN)], Annotated[Login, BeforeValidator(_as_login)]] = (
        Field(default_factory=dict)
    )
    """With none, the page is opened by the link that `dicomnode open` prints."""

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if self.tls and not self.tls.certificate:
            raise ValueError("tls needs a certificate")
        if self.enabled and not self.bind.is_loopback and not (self.users and self.tls):
            raise ValueError(f"to listen on {self.bind}, the page needs [web.users] and [web.tls]")
        # Such a name means a proxy in front, which opens the page as widely as another address would.
        if self.enabled and self.hosts and not self.users:
            raise ValueError("with hosts, the page needs [web.users]")
        return self
