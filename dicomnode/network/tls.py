"""TLS 1.2 or newer, as BCP 195 and PS3.15 B.12 ask."""

import ssl

from dicomnode.errors import UsageError
from dicomnode.network.causes import describe_os_error
from dicomnode.settings.peers import Tls


def server_context(tls: Tls, where: str) -> ssl.SSLContext:
    """With a `ca`, each client must show a certificate that it signed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if tls.ca:
        context.verify_mode = ssl.CERT_REQUIRED
    # pynetdicom as a client takes a session ticket for data, and then blocks on it.
    context.num_tickets = 0
    return _loaded(context, tls, where)


def client_context(tls: Tls, where: str) -> ssl.SSLContext:
    """The server's certificate and host name are always checked: by the `ca`, or else by the system's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not tls.ca:
        context.load_default_certs()
    return _loaded(context, tls, where)


def _loaded(context: ssl.SSLContext, tls: Tls, where: str) -> ssl.SSLContext:
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    for key, path in tls:
        if path and not path.is_file():
            raise UsageError(f"{where}.{key}: there is no file {path}")
    try:
        if tls.certificate:
            context.load_cert_chain(tls.certificate, tls.key, password="")
        if tls.ca:
            context.load_verify_locations(tls.ca)
    except OSError as error:
        cause = describe_os_error(error)
        raise UsageError(
            f"{where}: the files must be readable PEM, with an unencrypted key that fits the certificate: {cause}"
        ) from error
    return context
