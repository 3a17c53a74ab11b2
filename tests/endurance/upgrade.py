"""An upgrade to a release with another version and a further migration, with work at every stage."""

import os
import shutil
import signal
from pathlib import Path

from pydicom import dcmread

from benchmarks.measuring import family
from dicomnode import __version__
from dicomnode.network.round_trip import Inbox
from tests.endurance.checks import assert_one_result_set, is_idle
from tests.support.processes import ENVIRONMENT, ROOT, Node, until
from tests.support.studies import as_new_study, phantom

_MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "next", "{head}"


def upgrade():
    op.add_column("studies", sa.Column("added_later", sa.Text))
"""


class _FillsUp(Inbox):
    room = 10

    def _on_store(self, association, received):
        return super()._on_store(association, received) if len(self.received) < self.room else 0xA700


def _next_release(folder):
    package = shutil.copytree(ROOT / "dicomnode", folder / "next" / "dicomnode")
    (package / "__init__.py").write_text((package / "__init__.py").read_text().replace(__version__, "99.0.0"))
    versions = package / "node" / "migrations" / "versions"
    (versions / "next.py").write_text(_MIGRATION.format(head=len(list(versions.glob("v*.py")))))
    return ENVIRONMENT | {"PYTHONPATH": str(package.parent)}


def trial(folder, seed):
    half_delivered, being_analysed, waiting = studies = [as_new_study(phantom(), PatientID=f"P{n}") for n in range(3)]
    with (
        _FillsUp("PACS", ("127.0.0.1", 0)) as pacs,
        Node(folder, "[waits]\nirregular_s = 3", send_to=[f"PACS@127.0.0.1:{pacs.port}"]) as node,
    ):
        node.send(half_delivered)
        until(lambda: "A700" in str(node.study(half_delivered[0].StudyInstanceUID)))
        for child in family(node.process.pid)[1:]:
            if b"spawn_main" in Path(f"/proc/{child}/cmdline").read_bytes():
                os.kill(child, signal.SIGSTOP)
        node.send(being_analysed)
        node.send(waiting[:30])
        until(lambda: node.study(waiting[0].StudyInstanceUID).get("reason"))
        node.process.send_signal(signal.SIGTERM)
        assert node.process.wait(15) == 0

        node.environment, pacs.room = _next_release(folder), 1000
        node.start()
        node.send(waiting[30:])
        until(lambda: is_idle(node, 3))
        assert "format version next" in node.command("retry", expect=1).stderr
    for image, *_ in studies:
        assert_one_result_set([one for one in pacs.received if one.StudyInstanceUID == image.StudyInstanceUID], image)
    versions = [dcmread(path).SoftwareVersions for path in sorted(node.data_dir.glob("results/*/sr.dcm"))]
    assert versions == [__version__, "99.0.0", "99.0.0"]
    return {"objects": len(pacs.received), "made by": versions}
