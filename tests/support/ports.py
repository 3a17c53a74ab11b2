"""Ports for servers that a test starts. No two test processes on one machine get the same."""

import contextlib
import socket

# Below the range from which the system picks, so that no connection takes a port while its server is down.
_PORTS = range(20_000, 32_000)
_BLOCK = 50


def _unused_ports():
    """A process claims a block of ports by holding the first of them until it ends."""
    claims = []
    for first in _PORTS[::_BLOCK]:
        try:
            claims.append(socket.create_server(("127.0.0.1", first)))
        except OSError:
            continue
        for port in range(first + 1, first + _BLOCK):
            with contextlib.suppress(OSError):
                socket.create_server(("127.0.0.1", port)).close()
                yield port


_UNUSED = _unused_ports()


def free_port():
    return next(_UNUSED)
