"""The page's secret, and the link made from it. Only someone who can read the data folder can make a link."""

import os
import secrets
import tempfile
from pathlib import Path

from itsdangerous import BadSignature, TimestampSigner
from pydantic import BaseModel

from dicomnode.errors import NodeError

LINK_LIFETIME_S = 3600
"""A link stays in a terminal and in a browser's history, so it does not work for ever."""
_SECRET_FILE = "page-secret"
_ADDRESS_FILE = "page-address"
_SECRET_BYTES = 32


class PageAddress(BaseModel):
    """Where a running node serves its page."""

    url: str
    has_logins: bool


def write_privately(path: Path, text: str) -> None:
    """Replaces a file in one step, with one that only its owner can read."""
    descriptor, unfinished = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}-")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        Path(unfinished).replace(path)
    finally:
        Path(unfinished).unlink(missing_ok=True)


def load_or_make_secret(data_dir: Path) -> str:
    """The secret outlasts a restart. A file that is missing or cut short is made anew."""
    path = data_dir / _SECRET_FILE
    if not path.exists() or path.stat().st_size < 2 * _SECRET_BYTES:
        write_privately(path, secrets.token_hex(_SECRET_BYTES))
    return path.read_text(encoding="utf-8")


def record_address(data_dir: Path, address: PageAddress | None) -> None:
    """Tells `dicomnode open` where the page is. None means that there is no page."""
    if address is None:
        (data_dir / _ADDRESS_FILE).unlink(missing_ok=True)
    else:
        write_privately(data_dir / _ADDRESS_FILE, address.model_dump_json())


def make_link(data_dir: Path) -> str:
    """A link that lets its user in. Where the page has logins, it is the page's plain address."""
    path = data_dir / _ADDRESS_FILE
    if not path.exists():
        raise NodeError("this node serves no web page; its log says why")
    address = PageAddress.model_validate_json(path.read_bytes())
    if address.has_logins:
        return address.url
    secret = (data_dir / _SECRET_FILE).read_text(encoding="utf-8")
    key = _link_signer(secret).sign(secrets.token_hex(4)).decode()
    return f"{address.url}open?key={key}"


def is_valid_key(secret: str, key: str) -> bool:
    """Whether the key of a link was made from this secret, and recently."""
    try:
        _link_signer(secret).unsign(key, max_age=LINK_LIFETIME_S)
    except BadSignature:
        return False
    return True


def _link_signer(secret: str) -> TimestampSigner:
    return TimestampSigner(secret, salt="link")
