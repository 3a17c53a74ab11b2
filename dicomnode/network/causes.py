"""Errors of the operating system, in words that an administrator can act on."""

import errno
import socket
import ssl

_BY_NUMBER = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "this user's disk quota is used up",
    errno.EFBIG: "a file has reached the largest size that this process may write",
    errno.EROFS: "the disk is mounted read-only",
    errno.EIO: "the disk reports a hardware fault",
    errno.EACCES: "this user has no permission",
    errno.ENOMEM: "there is not enough memory",
    errno.EMFILE: "this process has too many open files",
    errno.ECONNREFUSED: "nothing listens on that port",
    errno.ECONNRESET: "the other side closed the connection",
    errno.EPIPE: "the other side closed the connection",
    errno.EHOSTUNREACH: "there is no route to the host",
    errno.ENETUNREACH: "there is no route to its network",
}


def describe_os_error(error: OSError) -> str:
    """The cause alone, without a path or an error number."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"TLS failed: certificate verify failed: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        reason = error.reason or "the other side closed the connection"
        return f"TLS failed: {reason.lower().replace('_', ' ')}"
    if isinstance(error, socket.gaierror):
        return "its host name cannot be found"
    if isinstance(error, TimeoutError):
        return "no answer came in time"
    return _BY_NUMBER.get(error.errno or 0) or error.strerror or str(error)
