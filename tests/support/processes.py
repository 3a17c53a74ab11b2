"""The command line and the node, as real processes on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from dicomnode.node.data_folder import DataFolder
from dicomnode.node.status import read_status
from dicomnode.round_trip import send_study
from dicomnode.settings import Destination

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "dicomnode"]
# The toy pipeline is installed by being on the path.
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT / "tests" / "support" / "toy")}


def dicomnode(*arguments, expect=0, **environment):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=ENVIRONMENT | environment
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Node:
    def __init__(self, folder, config="", **settings):
        self.port, self.data_dir, self.log = free_port(), folder / "data", folder / "node.log"
        self.address = Destination(ae_title="DICOMNODE", host="127.0.0.1", port=self.port)
        self.config = folder / "node.toml"
        values = {"port": self.port, "data_dir": "data"} | settings
        self.config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()) + config)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        starts = self.log.read_text().count("Listening") if self.log.exists() else 0
        with self.log.open("a") as log:
            command = [*COMMAND, "serve", "--config", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=ENVIRONMENT)
        until(lambda: self.process.poll() is not None or self.log.read_text().count("Listening") > starts)
        assert self.process.poll() is None, self.log.read_text()

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def send(self, datasets, caller="SCANNER"):
        send_study(datasets, self.address, caller)

    def study(self, uid):
        found = read_status(DataFolder(self.data_dir), 1000)["studies"]
        return next((study for study in found if study["study_uid"] == uid), {"state": "waiting"})

    def outcome(self, uid):
        def finished():
            study = self.study(uid)
            return (
                study["state"] != "waiting" and all(one["state"] != "pending" for one in study["deliveries"]) and study
            )

        return until(finished)
