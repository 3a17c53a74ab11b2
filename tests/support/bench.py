"""The node's own intake, assembly, analysis and release, on a fake clock and without a listening socket."""

import json
import time

from pydicom import dcmread

from dicomnode.clinical import Clinical
from dicomnode.network.acceptor import Received, Sender
from dicomnode.network.statuses import SUCCESS
from dicomnode.node import startup
from dicomnode.node.admin.actions import Actions
from dicomnode.node.admin.audit import audit_table
from dicomnode.node.admin.status import Shown, read_status
from dicomnode.node.context import NodeContext
from dicomnode.node.coordinator import Coordinator
from dicomnode.node.jobs.analysis import analyse
from dicomnode.node.jobs.delivery import deliver
from dicomnode.node.storage import database, queries
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.review import Review
from dicomnode.settings.model import Settings
from tests.support.ports import free_port
from tests.support.studies import encoded

# Nothing listens on these.
PACS = f"PACS@127.0.0.1:{free_port()}"
REPLAY = f"REPLAY@127.0.0.1:{free_port()}"
DAY_S = 86400


class Bench:
    """It is the node's queue and model process too, so jobs run only when a test lets them."""

    def __init__(self, root, processor, **settings):
        # Files are dated by the real clock, and retention compares the two.
        self.now = float(int(time.time()))
        self.folder = DataFolder(root)
        self.processor = processor
        self._settings = {"data_dir": root, "send_to": [PACS], "replay_to": REPLAY, "min_free_mb": 0}
        self.due = []
        self.priorities = []
        self.attempts = []
        self.released = []
        self.analyses = 0
        self.engine = None
        self.restart(**settings)

    def restart(self, **settings):
        """What was reported and not yet indexed is lost, as in a kill."""
        self.stop()
        self._settings |= settings
        self.settings = Settings(**self._settings)
        with self.folder.claimed():
            self.engine = database.connect(self.settings)
            database.migrate(self.engine)
        self.node = NodeContext(self.settings, self.processor.pipeline, self.engine, self, lambda: self.now)
        self.coordinator = Coordinator(self.node)
        startup.resume(self.node, self.coordinator)

    def stop(self):
        if self.engine:
            self.engine.dispose()

    def lose_index(self):
        self.stop()
        for path in self.folder.root.glob("index.sqlite*"):
            path.unlink()
        self.due = []
        self.attempts = []
        self.restart()

    def enqueue_analysis(self, connection, result_id, key, priority):
        self.due.append(result_id)
        self.priorities.append(priority)

    def enqueue_delivery(self, connection, result_id, destination, token, delay_s, priority):
        self.attempts.append((result_id, destination, token))
        if (result_id, destination) not in self.released:
            self.released.append((result_id, destination))

    def call(self, task, *arguments):
        return task(self.processor, *arguments)

    def store(self, sender, dataset, pulled=False):
        """Takes a data set, or the bytes of a file."""
        is_file = isinstance(dataset, bytes)
        received = Received("", dataset if is_file else encoded(dataset))
        received = received._replace(
            sop_instance_uid="" if is_file else dataset.SOPInstanceUID,
            move_originator=self.settings.ae_title if pulled else "",
        )
        return self.coordinator.intake.store(sender, received)

    def send(self, datasets, caller="SCANNER", end="release", pulled=False):
        sender = Sender(caller, "127.0.0.1")
        for dataset in datasets:
            assert self.store(sender, dataset, pulled) == SUCCESS
        if end != "never":
            self.coordinator.intake.end(sender, released=end == "release")
        return sender

    def tick(self):
        self.coordinator.tick()
        assert self.coordinator.failure is None

    def run_analyses(self):
        while self.due:
            analyse(self.node, self, self.due.pop(0))
            self.analyses += 1

    def wait(self, seconds):
        """Ticks closely at both ends of the wait, which is where anything can fall due."""
        start = self.now
        for elapsed in sorted({0, 0.3, 0.6, 0.9, seconds - 0.02, seconds - 0.01, seconds}):
            if 0 <= elapsed <= seconds:
                self.now = start + elapsed
                self.tick()
                self.run_analyses()
        return self

    def deliver(self):
        """Makes the attempts that are enqueued."""
        attempts = self.attempts
        self.attempts = []
        for attempt in attempts:
            deliver(self.node, *attempt)
        return self

    def settle(self, *datasets, **options):
        """Sends each list of data sets, waits out the longest wait, and makes the attempts that are then due."""
        for association in datasets:
            self.send(association, **options)
        for seconds in (0, 0.3, 1000, 0.3):
            self.now += seconds
            self.tick()
            self.run_analyses()
        return self.deliver()

    def releases_after(self, seconds):
        before = len(self.released)
        self.wait(seconds - 0.1)
        assert len(self.released) == before, "released early"
        self.wait(0.2)
        assert len(self.released) == before + 1, self.study
        return self.findings

    def release(self, reviewer="reader", rejected=(), **values):
        """Releases the latest study's current result."""
        clinical = Clinical(values=values, review=Review(reviewer=reviewer, rejected=rejected))
        ordered = self.actions.release(self.current.key, clinical)
        self.wait(1)
        return ordered

    def save(self, **values):
        self.actions.save_values(self.current.key, Clinical(values=values))
        self.wait(1)

    def report(self, position):
        return dcmread(self.folder.result(self.released[position][0]) / "sr.dcm")

    def studies(self, shown=Shown.ALL, search=""):
        """The latest first."""
        return read_status(self.engine, 100, shown, search).as_json()["studies"]

    def events(self, *kinds):
        rows = [row | {"details": json.loads(row["details"])} for row in audit_table(self.engine).rows]
        return [row for row in rows if row["event"] in kinds]

    @property
    def findings(self):
        return json.loads((self.folder.result(self.study["result_id"]) / "findings.json").read_text())

    @property
    def study(self):
        return self.studies()[0]

    @property
    def problems(self):
        return [study["problem"] for study in self.studies(Shown.PROBLEMS)]

    @property
    def current(self):
        with self.engine.connect() as connection:
            return queries.current_of(queries.results_of(connection, self.study["id"]))

    @property
    def deliveries(self):
        return {(delivery["destination"], delivery["state"]) for delivery in self.study["deliveries"]}

    @property
    def actions(self):
        return self.actions_on(self.study["id"])

    def actions_on(self, study_id):
        return Actions(self.node, study_id, "tester")
