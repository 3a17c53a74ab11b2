"""The command line and the node, as real processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from dicomnode.network.sender import send_study
from dicomnode.node.admin.status import read_status
from dicomnode.node.storage import database
from dicomnode.settings.model import load_settings
from dicomnode.settings.peers import Peer
from tests.support import in_process
from tests.support.ports import free_port

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "dicomnode"]
# The toy pipeline is installed by being on the path.
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "support" / "toy")}


def dicomnode(*arguments, expect=0, stdin="", **environment):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, text=True, env=ENVIRONMENT | environment
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def until(condition, timeout_s=240):
    deadline = time.monotonic() + timeout_s
    pause_s = 0.03
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause_s)
        pause_s = min(1.2 * pause_s, 0.3)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Service:
    """A process that runs until it is killed."""

    def __init__(self, arguments, log, says_when_ready, environment=ENVIRONMENT):
        self.arguments, self.log, self._says_when_ready, self.environment = arguments, log, says_when_ready, environment

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self, wait=True):
        self._starts = self.log.read_text().count(self._says_when_ready) if self.log.exists() else 0
        with self.log.open("a") as log:
            command = [*COMMAND, *self.arguments]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.environment, cwd=self.log.parent)
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self):
        until(
            lambda: self.process.poll() is not None or self.log.read_text().count(self._says_when_ready) > self._starts
        )
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()


class Node(Service):
    def __init__(self, folder, config="", web="", **settings):
        self.port, self.web_port, self.data_dir, self.config = (
            free_port(),
            free_port(),
            folder / "data",
            folder / "node.toml",
        )
        self.address, self.url = (
            Peer(ae_title="DICOMNODE", host="127.0.0.1", port=self.port),
            f"http://127.0.0.1:{self.web_port}",
        )
        values = {"port": self.port, "data_dir": "data", "min_free_mb": 10} | settings
        lines = [f"{key} = {json.dumps(value)}" for key, value in values.items()]
        self.config.write_text("\n".join([*lines, config, f"[web]\nport = {self.web_port}", web]), encoding="utf-8")
        super().__init__(["serve", "--config", self.config], folder / "node.log", "Listening")

    def worker(self, number):
        return Service(["worker", "--config", self.config], self.log.with_name(f"worker-{number}.log"), "Working as")

    def command(self, *arguments, expect=0):
        return in_process.dicomnode(*arguments, "--config", self.config, expect=expect)

    def send(self, datasets, caller="SCANNER", tls=None):
        send_study(datasets, self.address, caller, tls)

    def status(self, limit=1000):
        with database.existing(load_settings(self.config)) as engine:
            return read_status(engine, limit).as_json()

    def study(self, uid):
        waiting = {"state": "waiting", "deliveries": [], "revision": None}
        return next((study for study in self.status()["studies"] if study["study_uid"] == uid), waiting)

    def outcome(self, uid, revision=None):
        def finished():
            study = self.study(uid)
            busy = study["state"] in ("requested", "waiting") or any(
                one["state"] == "pending" for one in study["deliveries"]
            )
            return not busy and revision in (None, study["revision"]) and study

        return until(finished)


QUICK = "[waits]\ncomplete_s = 0.3\nirregular_s = 0.5\n"


def toy_node(folder, *ports, config="", **settings):
    return Node(
        folder, QUICK + config, pipeline="toy", send_to=[f"PACS@127.0.0.1:{port}" for port in ports], **settings
    )


def reports(pacs, uid):
    return [json.loads(one.TextValue) for one in pacs.received if one.StudyInstanceUID == uid]
