"""The node's own intake, assembly, analysis and release, on a fake clock and without a listening socket."""

import json
from types import SimpleNamespace

from pydicom import dcmread

from dicomnode.network.acceptor import Received
from dicomnode.node.admin.actions import Actions
from dicomnode.node.admin.status import read_status
from dicomnode.node.context import NodeContext
from dicomnode.node.coordinator import Coordinator
from dicomnode.node.jobs.analysis import analyse
from dicomnode.node.jobs.delivery import deliver
from dicomnode.node.receiving.intake import SUCCESS
from dicomnode.node.storage import database
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.settings.model import Settings
from tests.support.processes import free_port
from tests.support.studies import encoded

# Nothing listens on these.
PACS, REPLAY = f"PACS@127.0.0.1:{free_port()}", f"REPLAY@127.0.0.1:{free_port()}"


class Association:
    def __init__(self, caller="SCANNER"):
        self.is_released = self.ended = False
        self.requestor, self.dul = SimpleNamespace(ae_title=caller, address="127.0.0.1"), self

    def is_alive(self):
        return not self.ended


class Bench:
    def __init__(self, root, processor, **settings):
        self.now, self.folder, self.processor = 1.8e9, DataFolder(root), processor
        self.settings = Settings(
            **{"data_dir": root, "send_to": [PACS], "replay_to": REPLAY, "min_free_mb": 0} | settings
        )
        self.due, self.priorities, self.attempts, self.analyses, self.released = [], [], [], 0, []
        with self.folder.claimed():
            self.restart()

    def restart(self):
        self.engine = database.connect(self.settings)
        database.migrate(self.engine)
        self.node = NodeContext(self.settings, self.processor.pipeline, self.engine, self, lambda: self.now)
        self.coordinator = Coordinator(self.node)
        self.coordinator.assembler.resume()

    def enqueue_analysis(self, connection, result_id, priority):
        self.due.append(result_id)
        self.priorities.append(priority)

    def enqueue_delivery(self, connection, result_id, destination, token, delay_s, priority):
        self.attempts.append((result_id, destination, token))
        if (result_id, destination) not in self.released:
            self.released.append((result_id, destination))

    def call(self, task, *arguments):
        return task(self.processor, *arguments)

    def store(self, association, content):
        return self.coordinator.intake.on_store(association, Received("", content))

    def send(self, datasets, caller="SCANNER", end="release"):
        association = Association(caller)
        for dataset in datasets:
            assert self.store(association, encoded(dataset)) == SUCCESS
        association.ended, association.is_released = end != "never", end == "release"
        return association

    def wait(self, seconds):
        """Ticks closely at both ends of the wait, which is where anything can fall due."""
        start = self.now
        for elapsed in sorted({0, 0.3, 0.6, 0.9, seconds - 0.02, seconds - 0.01, seconds}):
            if 0 <= elapsed <= seconds:
                self.now = start + elapsed
                self.coordinator.tick()
                while self.due:
                    analyse(self.node, self, self.due.pop())
                    self.analyses += 1

    def deliver(self):
        """Makes the attempts that are enqueued."""
        attempts, self.attempts = self.attempts, []
        for attempt in attempts:
            deliver(self.node, *attempt)

    def releases_after(self, seconds):
        before = len(self.released)
        self.wait(seconds - 0.1)
        assert len(self.released) == before, "released early"
        self.wait(0.2)
        assert len(self.released) == before + 1, self.study
        return self.findings

    def report(self, position):
        return dcmread(self.folder.result(self.released[position][0]) / "sr.dcm")

    @property
    def findings(self):
        return json.loads((self.folder.result(self.study["result_id"]) / "findings.json").read_text())

    @property
    def study(self):
        return read_status(self.engine, 1)["studies"][0]

    @property
    def deliveries(self):
        return {(one["destination"], one["state"]) for one in self.study["deliveries"]}

    @property
    def actions(self):
        return Actions(self.node, self.study["id"], "tester")
