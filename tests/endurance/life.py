"""Any sequence of what can happen to studies keeps four promises. Hypothesis chooses the sequences.

1. Every object that is sent, and all that is shown, belongs to its own study and patient.
2. Every analysed study is delivered, on its way, awaiting review, deliberately silent, or listed as a problem.
3. What the page, `status` and the audit say was sent is exactly what the PACS has.
4. Sending the right images again always repairs a study.
"""

import contextlib
import json
import logging
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import seed as with_seed
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from dicomnode.clinical import Clinical
from dicomnode.errors import NodeError
from dicomnode.network.acceptor import Sender
from dicomnode.node import dispatch
from dicomnode.node.admin.pull_records import begin_pull, finish_pull
from dicomnode.node.admin.status import Shown
from dicomnode.node.storage import queries
from dicomnode.node.storage.result_folder import LostResultError
from dicomnode.review import Review
from tests.support.bench import DAY_S, PACS, Bench
from tests.support.node_toy import Pacs, localizer, stray, toy_processor, toy_series
from tests.support.studies import rejection_note

STUDIES = st.sampled_from([1, 2])


@dataclass
class Source:
    """A study as its archive has it now."""

    number: int
    attributes: dict = field(default_factory=dict)
    copy: int = 0
    corrections: int = 0
    identities: set = field(default_factory=set)
    """Each Patient ID and accession number that the node was ever sent."""

    @property
    def uid(self):
        return f"2.25.{self.number}"

    def parts(self):
        """The best series, a worse one, and one that is never used."""
        shared = {"copy": self.copy, **self.attributes}
        return [
            toy_series(self.number, 1, **shared),
            toy_series(self.number, 2, 2, **shared),
            localizer(self.number, **shared),
        ]

    def images(self):
        return [image for part in self.parts() for image in part]

    def signals(self, patient_id):
        return {9000 + self.number} if patient_id == "STRAY" else {100 * self.number + 1, 100 * self.number + 2}


class Life(RuleBasedStateMachine):
    def __init__(self, empty_folder, pacs):
        super().__init__()
        self.scratch = Path(tempfile.mkdtemp(dir=empty_folder.parent))
        self.pacs = pacs
        pacs.received.clear()
        pacs.take_all()
        root = shutil.copytree(empty_folder, self.scratch / "data")
        self.bench = Bench(
            root, toy_processor(), pipeline="full_toy", record_retention_days=1e9, send_to=[pacs.address]
        )
        self.sources = {number: Source(number) for number in (1, 2)}
        self.destination = "automatic"
        self.was_off = False
        self.backup_jobs = None
        # The index knows of the objects that the PACS has received from here on.
        self.known_from = 0

    def teardown(self):
        self.bench.stop()
        shutil.rmtree(self.scratch)

    def send(self, number, images, **options):
        self.sources[number].identities |= {(image.PatientID, image.AccessionNumber) for image in images}
        self.bench.send(images, **options)
        self.bench.tick()

    def summary(self, number):
        return next((study for study in self.bench.studies() if study["study_uid"] == self.sources[number].uid), None)

    def current(self, study):
        with self.bench.engine.connect() as connection:
            return queries.current_of(queries.results_of(connection, study["id"]))

    def confirmed_patient_id(self, number):
        study = self.summary(number)
        with self.bench.engine.connect() as connection:
            return study and queries.study(connection, study["id"]).confirmed_patient_id

    def go_on(self, how_far):
        if how_far == "to the end":
            self.bench.settle()
        elif how_far == "until it is due":
            self.bench.wait(3)
        elif how_far == "a little":
            self.bench.now += 0.3
            self.bench.tick()
            self.bench.run_analyses()

    HOW_FAR = st.sampled_from(["to the end", "until it is due", "a little", "not at all"])

    @initialize(number=STUDIES, how_far=HOW_FAR)
    def first_study(self, number, how_far):
        self.send_all(number, "release", how_far)

    @rule(number=STUDIES, end=st.sampled_from(["release", "abort"]), how_far=HOW_FAR)
    def send_all(self, number, end, how_far):
        self.send(number, self.sources[number].images(), end=end)
        self.go_on(how_far)

    @rule(number=STUDIES, part=st.sampled_from([0, 1, 2]), how_far=HOW_FAR)
    def send_a_series(self, number, part, how_far):
        self.send(number, self.sources[number].parts()[part])
        self.go_on(how_far)

    @rule(
        number=STUDIES,
        keyword=st.sampled_from(["PatientID", "PatientName", "AccessionNumber", "StudyComments"]),
        new_uids=st.booleans(),
        how_far=HOW_FAR,
    )
    def correct(self, number, keyword, new_uids, how_far):
        source = self.sources[number]
        source.corrections += 1
        source.attributes[keyword] = f"Mended{number}x{source.corrections}"
        # Images of one patient under new UIDs would be further series of that study, and no correction.
        source.copy += new_uids and keyword in ("PatientID", "PatientName")
        self.send_all(number, "release", how_far)

    @rule(number=STUDIES, how_far=HOW_FAR)
    def misfile_a_series(self, number, how_far):
        self.send(number, stray(number))
        self.go_on(how_far)

    @rule(number=STUDIES)
    def refuse_an_image(self, number):
        image = self.sources[number].images()[-1]
        sender = Sender("SCANNER", "127.0.0.1")
        self.bench.settings.__dict__["min_free_mb"] = 1 << 40
        self.bench.store(sender, image)
        self.bench.settings.__dict__["min_free_mb"] = 0
        self.bench.coordinator.intake.end(sender, released=False)
        self.bench.tick()

    @rule(number=STUDIES, whole=st.booleans(), how_far=HOW_FAR)
    def reject(self, number, whole, how_far):
        source = self.sources[number]
        self.send(number, [rejection_note(source.images() if whole else source.parts()[2])])
        # The archive makes new objects in place of rejected ones.
        source.copy += whole
        self.go_on(how_far)

    @rule(
        number=STUDIES,
        action=st.sampled_from(["release", "save", "withdraw", "rerun", "retry", "resend", "confirm"]),
        how_far=HOW_FAR,
    )
    def act(self, number, action, how_far):
        self.act_on(self.summary(number), action)
        self.go_on(how_far)

    def act_on(self, study, action):
        if study is None:
            return
        actions = self.bench.actions_on(study["id"])
        key = getattr(self.current(study), "key", "")
        with contextlib.suppress(NodeError):
            if action == "release":
                actions.release(key, Clinical(review=Review(reviewer="reader")))
            elif action == "save":
                actions.save_values(key, Clinical(values={"weight_kg": 50 + len(self.pacs.received) % 400}))
            else:
                getattr(actions, action)()

    @rule(number=STUDIES, deliver=st.booleans(), succeeds=st.booleans(), how_far=HOW_FAR)
    def pull(self, number, deliver, succeeds, how_far):
        source = self.sources[number]
        study_id, wanted = begin_pull(self.bench.engine, source.uid, "", "ARCHIVE", "ARCHIVE", deliver, "tester")
        if wanted:
            finish_pull(self.bench.engine, study_id, succeeds, nothing_moved=not succeeds)
        if wanted and succeeds:
            self.send(number, source.images(), caller="ARCHIVE", pulled=True)
        self.go_on(how_far)

    @rule(room=st.sampled_from([0, 2, None]))
    def deliver(self, room):
        if room is None:
            self.pacs.take_all()
        else:
            self.pacs.take_only(room)
        self.bench.deliver()

    @rule(destination=st.sampled_from(["automatic", "held", "off", "mistyped"]))
    def restart_with(self, destination):
        self.destination = destination
        self.was_off |= destination == "off"
        if destination in ("automatic", "mistyped"):
            self.bench.restart(send_to=[PACS if destination == "mistyped" else self.pacs.address], destinations=[])
        else:
            chart = {"name": self.pacs.address, "address": self.pacs.address, "release": destination}
            self.bench.restart(send_to=[], destinations=[chart])

    @rule(how_far=HOW_FAR)
    def lose_the_index(self, how_far):
        self.bench.lose_index()
        self.known_from = len(self.pacs.received)
        self.go_on(how_far)

    @rule(index_only=st.booleans())
    def back_up_or_restore(self, index_only):
        bench = self.bench
        backup = self.scratch / "backup"
        bench.stop()
        if self.backup_jobs is None:
            shutil.copytree(bench.folder.root, backup)
            self.backup_jobs = (list(bench.due), list(bench.attempts))
        else:
            if index_only:
                shutil.copy(backup / "index.sqlite", bench.folder.database)
            else:
                shutil.copytree(backup, bench.folder.root, dirs_exist_ok=True)
            shutil.rmtree(backup)
            bench.due, bench.attempts = self.backup_jobs
            self.backup_jobs = None
            self.known_from = len(self.pacs.received)
        bench.restart()

    @rule()
    def let_retention_pass(self):
        self.bench.settle().wait(15 * DAY_S)
        assert "waiting" not in [study["state"] for study in self.bench.studies()]

    @rule(number=STUDIES)
    def the_right_images_repair_a_study(self, number):
        """A person still has to lift their own withdrawal, confirm a new Patient ID, and review what is held."""
        source = self.sources[number]
        self.pacs.take_all()
        self.bench.settle()
        was_anothers = self.confirmed_patient_id(number) not in (None, source.images()[0].PatientID)
        self.send_all(number, "release", "to the end")
        if was_anothers and self.summary(number)["state"] == "mixed_patients":
            # To a node that took the study for another man's, these are new images. Only now can they come again.
            self.send_all(number, "release", "to the end")
        for state, action in (("withdrawn", "retry"), ("corrected", "confirm"), ("patient_changed", "confirm")):
            study = self.summary(number)
            if study["state"] == state:
                assert "rejection note" not in study["reason"]
                self.act_on(study, action)
                self.bench.settle()
        study = self.summary(number)
        image = source.images()[0]
        assert (study["state"], study["impression"]) == ("analysed", f"Mean signal {100 * number + 1}.0")
        assert self.current(study).made.patient_id == image.PatientID
        assert not study["silent"]
        states = {delivery["state"] for delivery in study["deliveries"]} - {"dropped"}
        assert states <= {"delivered", "held", "pending"}
        if self.destination == "automatic":
            assert "pending" not in states
        if states == {"delivered"}:
            at_pacs = {(report["study_uid"], report["id"], report["mean"]) for report in self.pacs.reports}
            assert (source.uid, image.PatientID, 100 * number + 1) in at_pacs

    @invariant()
    def the_first_three_promises_hold(self):
        studies = self.bench.studies()
        by_uid = {source.uid: source for source in self.sources.values()}
        self.check_that_all_is_its_own(studies, by_uid)
        self.check_that_nothing_goes_nowhere(studies)
        self.check_what_is_said_to_be_sent(studies)

    def check_that_all_is_its_own(self, studies, by_uid):
        for dataset in self.pacs.received:
            assert (dataset.PatientID, dataset.AccessionNumber) in by_uid[dataset.StudyInstanceUID].identities
        for report in self.pacs.reports:
            assert report["mean"] in {None, *by_uid[report["study_uid"]].signals(report["id"])}
        for study in studies:
            source = by_uid[study["study_uid"]]
            assert study["accession_number"] in {"", *(accession for _, accession in source.identities)}
            current = self.current(study)
            if current is None:
                continue
            findings = json.loads(current.findings_json)
            assert findings["mean"] in {None, *source.signals(current.made.patient_id)}
            assert (current.made.patient_id, current.made.accession_number) in source.identities
            assert study["impression"] in (None, f"Mean signal {findings['mean']}")
            with contextlib.suppress(LostResultError):
                assert (
                    self.bench.node.result_folder(current).analysis(self.bench.node.pipeline).mean == findings["mean"]
                )

    def check_that_nothing_goes_nowhere(self, studies):
        problems = {study["id"] for study in self.bench.studies(Shown.PROBLEMS)}
        assert problems == {study["id"] for study in studies if study["problem"]}
        for study in studies:
            if study["state"] not in ("analysed", "not_analysed") or study["silent"] or study["problem"]:
                continue
            states = {delivery["state"] for delivery in study["deliveries"]} - {"dropped"}
            assert states <= {"delivered", "held", "pending"}
            assert states or self.was_off
            if "pending" in states:
                assert self.bench.due or study["result_id"] in [attempt[0] for attempt in self.bench.attempts]

    def check_what_is_said_to_be_sent(self, studies):
        by_status = Counter()
        for study in studies:
            # The page lists what `already_sent` gives.
            with self.bench.engine.connect() as connection:
                on_page = dispatch.already_sent(connection, study["id"])
            assert [series.without_identity() for series in on_page] == study["sent"]
            for series in study["sent"]:
                by_status |= {series["series_uid"]: series["objects"]}
        by_audit = Counter()
        for row in self.bench.events("delivered", "partly_delivered"):
            by_audit |= {row["details"]["series_uid"]: row["details"]["objects"]}
        assert by_status == by_audit
        assert _objects_by_series(self.pacs.received[self.known_from :]) <= by_status
        assert by_status <= _objects_by_series(self.pacs.received)


def _objects_by_series(datasets):
    return Counter(
        series for series, _ in {(dataset.SeriesInstanceUID, dataset.SOPInstanceUID) for dataset in datasets}
    )


def trial(folder, seed, examples, steps, only=None, shrink=False):
    """With `only`, the sequences are made of those rules alone."""
    rules = [rule.function.__name__ for rule in Life.setup_state().rules]
    machine = type("Life", (Life,), {name: None for name in rules if only and name not in only})
    empty_folder = folder / "empty"
    Bench(empty_folder, toy_processor()).stop()
    chosen = settings(
        max_examples=examples,
        stateful_step_count=steps,
        derandomize=False,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
    )
    logging.disable(logging.ERROR)
    try:
        with Pacs() as pacs:
            run_state_machine_as_test(with_seed(seed)(lambda: machine(empty_folder, pacs)), settings=chosen)
    finally:
        logging.disable(logging.NOTSET)
    return {"sequences": examples, "steps in each": steps}
