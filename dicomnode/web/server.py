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
from dicomnode.settings.web import DEFAULT_WEB_PORT
from dicomnode.web.app import create_app

_MAX_CONNECTIONS = 200

log = logging.getLogger(__name__)


@contextmanager
def serving(node: NodeContext, faults: Callable[[], list[str]]) -> Iterator[str | None]:
    """Yields the page's address, or None if the default port is busy."""
    web = node.settings.web
    tls = server_context(web.tls, "web.tls") if web.tls else None
    port, is_v6 = DEFAULT_WEB_PORT if web.port is None else web.port, web.bind.version == 6
    try:
        listener = socket.create_server((str(web.bind), port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except OSError as error:
        fault = f"cannot serve the web page on {web.bind} port {port}: {os.strerror(error.errno or 0)}"
        if web.port is not None:
            raise NodeError(fault) from error
        log.warning("The node runs on, but %s. Set another with --web-port.", fault)
        yield None
        return
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The access log would hold the names that people search for.
    config = uvicorn.Config(
        create_app(node, faults),
        log_config=None,
        log_level="critical",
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
    host = web.hosts[0] if web.hosts else f"[{web.bind}]" if is_v6 else web.bind
    try:
        yield f"{'https' if tls else 'http'}://{host}:{listener.getsockname()[1]}/"
    finally:
        server.should_exit = True
        thread.join(2)
