"""The node tries to reach nothing but its configured peers.

It runs in a namespace whose only network is loopback, so no attempt can leave the machine. strace records every
address that any of its processes and native libraries tries, the name server's included.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from dicomnode.network.round_trip import Inbox
from dicomnode.network.sender import send_study
from dicomnode.settings.peers import Peer
from tests.support import needs
from tests.support.processes import is_listening, until
from tests.support.studies import phantom

NODE_PORT, WEB_PORT, PACS_PORT = 11112, 8112, 11113
ADDRESS = re.compile(r'sin6?_port=htons\((\d+)\).*?"([0-9a-f.:]+)"')
# An empty /run also hides the sockets of local name services, which no network namespace separates.
SEALED = 'mount -t tmpfs none /run && "$0" link set lo up && exec "$@"'


def traced(name, *arguments):
    calls = ["-e", "trace=connect,sendto,sendmsg,sendmmsg", "-e", "signal=none", "-s", "0"]
    strace = [needs.program("strace"), "--follow-forks", "--seccomp-bpf", *calls, "-o", f"{name}.trace"]
    return [*strace, sys.executable, "-m", "dicomnode", *arguments]


def use_the_node():
    """A study from end to end with the real networks, the page, `doctor`, and an orderly stop."""
    settings = ["--send-to", f"PACS@127.0.0.1:{PACS_PORT}", "--data-dir", "data"]
    # The product must turn telemetry off by itself.
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    with Inbox("PACS", ("127.0.0.1", PACS_PORT)) as pacs:
        strace = subprocess.Popen(traced("serve", "serve", *settings), env=environment)
        until(lambda: is_listening(NODE_PORT))
        send_study(phantom(), Peer(ae_title="DICOMNODE", host="127.0.0.1", port=NODE_PORT), "SCANNER")
        assert pacs.wait_for(lambda dataset: dataset.Modality == "SR" or None, 300)
        for path in ("/", "/readyz", "/metrics"):
            httpx.get(f"http://127.0.0.1:{WEB_PORT}{path}", trust_env=False, timeout=60)
        subprocess.run(traced("doctor", "doctor", *settings), env=environment, check=True)
        node_pid = int(Path(f"/proc/{strace.pid}/task/{strace.pid}/children").read_text())
        os.kill(node_pid, signal.SIGTERM)
        assert strace.wait(60) == 0


@pytest.mark.slow
def test_the_node_tries_to_reach_nothing_but_its_destination(tmp_path):
    # When the first process of its PID namespace ends, so do all the others.
    own_namespaces = ["--map-root-user", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
    sealed = [needs.program("unshare"), *own_namespaces, "sh", "-c", SEALED, needs.program("ip")]
    needs.program("strace")
    if subprocess.run([*sealed, "true"], capture_output=True).returncode:
        needs.missing("permission to make namespaces")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    done = subprocess.run(
        [*sealed, sys.executable, __file__], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for name in ("serve", "doctor"):
        tried = set(ADDRESS.findall((tmp_path / f"{name}.trace").read_text()))
        assert tried == {(str(PACS_PORT), "127.0.0.1")}, name


if __name__ == "__main__":
    use_the_node()
