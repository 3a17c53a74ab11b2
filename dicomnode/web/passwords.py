"""Checks passwords, and slows down guessing without locking out anyone else."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError

from dicomnode.settings.web import Login

MAX_FAILURES = 5
FAILURES_COUNT_FOR_S = 60


class TooManyFailuresError(Exception):
    """This name has been tried too often from this origin."""


@dataclass(frozen=True)
class _Failure:
    at: float
    name: str
    origin: str


class Passwords:
    """Failures count for one name from one origin, since behind a proxy everyone has the same address."""

    def __init__(self, logins: Mapping[str, Login], clock: Callable[[], float]) -> None:
        self._logins = logins
        self._clock = clock
        self._failures: deque[_Failure] = deque()

    def check(self, name: str, password: str, origin: str) -> bool:
        """The origin is a browser that has logged in under this name before, or else an address. Not thread-safe."""
        now = self._clock()
        while self._failures and now - self._failures[0].at >= FAILURES_COUNT_FOR_S:
            self._failures.popleft()
        failures = sum(failure.name == name and failure.origin == origin for failure in self._failures)
        if failures >= MAX_FAILURES:
            raise TooManyFailuresError
        if self._matches(name, password):
            return True
        self._failures.append(_Failure(now, name, origin))
        return False

    def _matches(self, name: str, password: str) -> bool:
        # An unknown name takes as long as a wrong password.
        login = self._logins.get(name) or next(iter(self._logins.values()))
        try:
            PasswordHasher().verify(login.password.get_secret_value(), password)
        except (VerificationError, InvalidHashError):
            return False
        return name in self._logins
