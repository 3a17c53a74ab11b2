"""The `[web]` table of the configuration."""

import ipaddress
from typing import Annotated, Self

from pydantic import AfterValidator, Field, IPvAnyAddress, SecretStr, model_validator

from dicomnode.settings.peers import AnyCase, OneOrMore, Table, Tls

DEFAULT_WEB_PORT = 8112
LOOPBACK = ipaddress.IPv4Address("127.0.0.1")


def _check_hash(text: SecretStr) -> SecretStr:
    if not text.get_secret_value().startswith("$argon2"):
        raise ValueError("it is not a password hash; make one with `dicomnode password`")
    return text


class Web(Table):
    enabled: bool = True
    bind: IPvAnyAddress = LOOPBACK
    port: int | None = Field(default=None, ge=0, le=65535)
    hosts: Annotated[tuple[Annotated[str, AnyCase], ...], OneOrMore] = ()
    """The names by which browsers reach the page."""
    tls: Tls | None = None
    users: dict[
        Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f\\]{1,64}$")], Annotated[SecretStr, AfterValidator(_check_hash)]
    ] = Field(default_factory=dict)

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
