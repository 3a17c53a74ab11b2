"""An upgrade from release 0.1.0, on a data folder that this release itself has left with work at every stage."""

import contextlib
import json
import os
import signal
from pathlib import Path

import sqlalchemy as sa

from benchmarks.measuring import family
from dicomnode import __version__
from dicomnode.cli.operate import existing_node
from dicomnode.clinical import Clinical
from dicomnode.node.admin.actions import Actions, find_study
from dicomnode.node.storage import database, queries
from dicomnode.review import Review
from dicomnode.settings.model import load_settings
from tests.endurance.checks import assert_one_result_set, is_idle
from tests.support import release
from tests.support.node_toy import Pacs
from tests.support.processes import ENVIRONMENT, Node, until
from tests.support.servers import postgresql
from tests.support.studies import as_new_study, phantom

_STAGES = ("expired", "reviewed", "held", "half_delivered", "being_analysed", "waiting")
_CONFIG = """
[waits]
complete_s = 0.5
irregular_s = 3
[[destinations]]
name = "at once"
address = "{address}"
callers = "SCANNER"
[[destinations]]
name = "after review"
address = "{address}"
callers = "REVIEWED"
release = "held"
"""
# Runs under release 0.1.0. It expires study 1, and releases study 2.
_EXPIRE_AND_REVIEW = """
import sys
from pathlib import Path
from dicomnode.cli.operate import _node
from dicomnode.clinical import Clinical, Review
from dicomnode.node import retention
from dicomnode.node.actions import Actions

with _node(Path(sys.argv[1]), None) as node:
    with node.engine.begin() as connection:
        retention._delete_study(node, connection, 1, set())
    review = Review(reviewer="first reader", rejected=("lesion_1",))
    Actions(node, 2, "first reader").amend(2, Clinical(psa_ng_ml=6, review=review), releasing=True)
"""


def trial(folder, seed, on_postgresql=False):
    studies = {
        stage: as_new_study(phantom(), PatientID=f"P{number}", AccessionNumber=stage, PatientName=f"O'Brien^Nr{number}")
        for number, stage in enumerate(_STAGES)
    }
    with contextlib.ExitStack() as stack:
        pacs = stack.enter_context(Pacs())
        shared = {"database_url": stack.enter_context(postgresql())} if on_postgresql else {}
        node = Node(folder, _CONFIG.format(address=pacs.address), **shared)
        engine = database.connect(load_settings(node.config))
        stack.callback(engine.dispose)
        node.environment = release.environment()
        stack.enter_context(node)
        _leave_work_at_every_stage(node, engine, pacs, studies)

        node.environment = ENVIRONMENT
        pacs.take_all()
        node.start()
        node.send(studies["waiting"][30:])
        until(lambda: is_idle(node, len(studies)))
        assert node.status()["held_studies"] == 1
        _release(node, "held")
        until(lambda: not node.status()["held_studies"] and is_idle(node, len(studies)))
        _check_records(node)

        results_before = _count(engine, "results")
        for stage, datasets in studies.items():
            node.send(datasets, _caller(stage))
        until(lambda: _count(engine, "audit WHERE event = 'received'") == 2 * len(studies) + 1)
        until(lambda: is_idle(node, len(studies)))
        assert _count(engine, "results") == results_before
        assert [study["problem"] for study in node.status()["studies"]] == [None] * len(studies)

    made_by = {}
    for stage, (image, *_) in studies.items():
        own = [dataset for dataset in pacs.received if dataset.StudyInstanceUID == image.StudyInstanceUID]
        assert_one_result_set(own, image)
        made_by[stage] = __version__ if __version__ in own[0].SoftwareVersions else own[0].SoftwareVersions
    new = {stage for stage, version in made_by.items() if version != release.VERSION}
    assert new == {"held", "being_analysed", "waiting"}
    return {"studies": len(studies), "made by": made_by}


def _caller(stage):
    return "REVIEWED" if stage in ("reviewed", "held") else "SCANNER"


def _count(engine, rows):
    with engine.connect() as connection:
        return connection.execute(sa.text(f"SELECT count(*) FROM {rows}")).scalar_one()


def _leave_work_at_every_stage(node, engine, pacs, studies):
    for number, stage in enumerate(("expired", "reviewed", "held"), 1):
        node.send(studies[stage], _caller(stage))
        until(lambda number=number: _count(engine, "studies WHERE state = 'analysed'") == number)
    until(lambda: _count(engine, "deliveries WHERE state = 'delivered'") == 4)
    release.python(_EXPIRE_AND_REVIEW, node.config)
    until(lambda: _count(engine, "deliveries WHERE state = 'delivered'") == 8)

    pacs.take_only(10)
    node.send(studies["half_delivered"])
    until(lambda: _count(engine, "deliveries WHERE detail LIKE '%A700'"))
    for child in family(node.process.pid)[1:]:
        if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes():
            os.kill(child, signal.SIGSTOP)
    node.send(studies["being_analysed"])
    node.send(studies["waiting"][:30])
    until(lambda: _count(engine, "results WHERE state = 'queued'"))
    until(lambda: _count(engine, "studies WHERE state = 'waiting' AND reason IS NOT NULL"))
    node.process.send_signal(signal.SIGTERM)
    assert node.process.wait(30) == 0


def _release(node, accession_number):
    with existing_node(node.config, None) as context:
        with context.engine.connect() as connection:
            study_id = find_study(connection, accession_number)
            current = queries.current_of(queries.results_of(connection, study_id))
        assert json.loads(current.findings_json)["lesions"]
        Actions(context, study_id, "second reader").release(
            current.key, Clinical(review=Review(reviewer="second reader"))
        )


def _check_records(node):
    decisions = node.command("audit", "--decisions").stdout.splitlines()
    (rejected,) = (row for row in decisions if ",lesion_1,rejected," in row)
    assert (",reviewed," in rejected, ",first reader,2," in rejected) == (True, True)
    assert any(",held," in row and ",second reader,1," in row for row in decisions)
    found = json.loads(node.command("status", "--json", "--search", "obrien nr0").stdout)["studies"]
    assert [(study["accession_number"], sum(series["objects"] for series in study["sent"])) for study in found] == [
        ("expired", 25)
    ]
