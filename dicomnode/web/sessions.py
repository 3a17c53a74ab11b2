"""Who is signed in. The browser holds only a random cookie, so the server alone decides when a session ends."""

import hashlib
import hmac
import logging
import secrets
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from dicomnode.settings.web import Login, Role
from dicomnode.web.secret import load_or_make_secret, write_privately

LOGIN_SESSION_S = 8 * 3600
LINK_SESSION_S = 30 * 24 * 3600
_MAX_SESSIONS_A_LOGIN = 50
_SESSIONS_FILE = "page-sessions"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Visitor:
    """Someone who is signed in."""

    login: str | None
    """None for someone who came by a link."""
    role: Role

    @property
    def is_administrator(self) -> bool:
        return self.role is Role.ADMINISTRATOR


class _Session(BaseModel):
    login: str | None
    credential: str
    """A digest of what let the visitor in. A new password or secret ends the session."""
    ends_at: float


_STORED = TypeAdapter(dict[str, _Session])


class Sessions:
    """The open sessions. They are kept in the data folder, so a restart does not interrupt a reader."""

    def __init__(self, data_dir: Path, logins: Mapping[str, Login], clock: Callable[[], float]) -> None:
        self.secret = load_or_make_secret(data_dir)
        self._path = data_dir / _SESSIONS_FILE
        self._logins = logins
        self._clock = clock
        self._lock = threading.Lock()
        try:
            self._by_digest = _STORED.validate_json(self._path.read_bytes())
        except (FileNotFoundError, ValidationError):
            self._by_digest = {}

    @staticmethod
    def new_cookie() -> str:
        return secrets.token_urlsafe(32)

    @property
    def lifetime_s(self) -> int:
        """From signing in. Use does not extend it."""
        return LOGIN_SESSION_S if self._logins else LINK_SESSION_S

    def start(self, login: str | None) -> str:
        """Returns the new session's cookie."""
        cookie = self.new_cookie()
        ends_at = self._clock() + self.lifetime_s
        with self._lock:
            earlier = [digest for digest, session in self._by_digest.items() if session.login == login]
            if len(earlier) >= _MAX_SESSIONS_A_LOGIN:
                del self._by_digest[earlier[0]]
            self._by_digest[_digest(cookie)] = _Session(
                login=login, credential=self._credential(login), ends_at=ends_at
            )
            self._save()
        return cookie

    def end(self, cookie: str) -> None:
        with self._lock:
            if self._by_digest.pop(_digest(cookie), None):
                self._save()

    def visitor(self, cookie: str) -> Visitor | None:
        """None unless the cookie belongs to an open session."""
        session = self._by_digest.get(_digest(cookie))
        if session is None or not self._is_open(session):
            return None
        if session.login is None:
            return Visitor(None, Role.ADMINISTRATOR)
        return Visitor(session.login, self._logins[session.login].role)

    def sign(self, purpose: str, text: str) -> str:
        """A value that only this node can derive from the text."""
        message = f"{purpose}\0{text}".encode(errors="replace")
        return hmac.new(self.secret.encode(), message, hashlib.sha256).hexdigest()

    def _is_open(self, session: _Session) -> bool:
        may_sign_in = session.login in self._logins if self._logins else session.login is None
        if not may_sign_in or self._clock() >= session.ends_at:
            return False
        return session.credential == self._credential(session.login)

    def _credential(self, login: str | None) -> str:
        password_hash = "" if login is None else self._logins[login].password.get_secret_value()
        return self.sign("credential", password_hash)

    def _save(self) -> None:
        self._by_digest = {digest: session for digest, session in self._by_digest.items() if self._is_open(session)}
        try:
            write_privately(self._path, _STORED.dump_json(self._by_digest).decode())
        except OSError as error:
            # A full disk is when the administrator most needs the page. The old file must not revive a session.
            self._path.unlink(missing_ok=True)
            log.warning("The page's sessions will not outlast a restart: %s", error.strerror)


def _digest(cookie: str) -> str:
    """The file holds digests, so a copy of it lets nobody in."""
    return hashlib.sha256(cookie.encode(errors="replace")).hexdigest()
