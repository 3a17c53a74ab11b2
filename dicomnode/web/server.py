"""Serves the page on a thread of the node."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn

from dicomnode.errors import NodeError
from dicomnode.network.tls import server_context
from dicomnode.node.context import NodeContext
from dicomnode.settings.web import DEFAULT_WEB_PORT, Web
from dicomnode.web.app import create_app
from dicomnode.web.secret import PageAddress, record_address

_MAX_CONNECTIONS = 200

log = logging.getLogger(__name__)


@contextmanager
def serving(node: NodeContext, faults: Callable[[], list[str]]) -> Iterator[str | None]:
    """Yields the page's address, or None if the default port is busy."""
    web = node.settings.web
    tls = server_context(web.tls, "web.tls") if web.tls else None
    # After a kill, the old address may be another program's by now, and must not be sent a link's key.
    record_address(node.settings.data_dir, None)
    listener = _listen(web)
    if listener is None:
        yield None
        return
    config = uvicorn.Config(
        create_app(node, faults),
        log_config=None,
        log_level="critical",
        # The access log would hold the keys of links, and the names that people search for.
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=1,
    )
    config.load()
    config.ssl = tls
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="web", daemon=True)
    thread.start()
    url = _url(web, listener.getsockname()[1])
    record_address(node.settings.data_dir, PageAddress(url=url, has_logins=bool(web.users)))
    try:
        yield url
    finally:
        record_address(node.settings.data_dir, None)
        server.should_exit = True
        thread.join(2)


def _listen(web: Web) -> socket.socket | None:
    port = DEFAULT_WEB_PORT if web.port is None else web.port
    family = socket.AF_INET6 if web.bind.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(web.bind), port), family=family)
    except OSError as error:
        fault = f"cannot serve the web page on {web.bind} port {port}: {os.strerror(error.errno or 0)}"
        if web.port is not None:
            raise NodeError(fault) from error
        log.warning("The node runs on, but %s. Set another with --web-port.", fault)
        return None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(web: Web, port: int) -> str:
    scheme = "https" if web.tls else "http"
    address = f"[{web.bind}]" if web.bind.version == 6 else str(web.bind)
    host = web.hosts[0] if web.hosts else address
    return f"{scheme}://{host}:{port}/"
