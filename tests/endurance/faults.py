"""Broken objects and associations, and a disk that takes no more. After each, the node must still serve."""

import random
import resource
import socket
import time

from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage

from benchmarks.measuring import family
from dicomnode.network import sender
from dicomnode.network.round_trip import Inbox
from tests.endurance.checks import spooled_pixels
from tests.support.processes import reports, toy_node, until
from tests.support.studies import changed, small_study

_KINDS = [(MRImageStorage, ExplicitVRLittleEndian)]


def _truncated_objects(node, rng):
    (first, second, third), uid = small_study()
    del third.StudyInstanceUID
    with sender.associated(node.address, "SCANNER", _KINDS) as link:
        answers = [sender.store(link, one).status for one in (first, *changed([second], PixelData=b"\0\0"), third)]
    assert answers == [0, 0, 0xC000]
    assert node.outcome(uid)["state"] == "incomplete"
    node.command("retry", uid)
    assert "damaged" in node.outcome(uid)["reason"]


def _aborted_associations(node, rng):
    datasets, uid = small_study()
    with sender.associated(node.address, "SCANNER", _KINDS) as link:
        assert {sender.store(link, one).outcome for one in datasets} == {"stored"}
        link.abort()
    with sender.associated(node.address, "SCANNER", _KINDS) as link:
        link.connection.sendall(b"\x04\0\0\1\0\0" + rng.randbytes(100))  # The start of a PDU, and no more.
        link.connection.close()
    assert node.outcome(uid)["state"] == "analysed"


def _idle_connections(node, rng):
    with (
        socket.create_connection(("127.0.0.1", node.port), 30) as silent,
        sender.associated(node.address, "SCANNER", _KINDS) as link,
    ):
        link.connection.sendall(b"\x04\0\0\1")
        assert link.connection.recv(100)[:1] in (b"", b"\x07")
        assert silent.recv(100)[:1] in (b"", b"\x07")


def _full_disk(node, rng):
    """No process of the node can make any file longer: not the spool, the database, a result or the log."""

    def limit(size):
        for pid in family(node.process.pid):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    (earlier, earlier_uid), (datasets, uid) = small_study(), small_study()
    node.send(earlier)
    time.sleep(rng.uniform(0, 0.5))
    limit(1000)
    with sender.associated(node.address, "SCANNER", _KINDS) as link:
        assert {sender.store(link, one).status for one in datasets} == {0xA700}
    time.sleep(2)
    limit(resource.RLIM_INFINITY)
    node.send(datasets)
    until(lambda: [node.outcome(study)["state"] for study in (earlier_uid, uid)] == ["analysed"] * 2)
    assert (
        spooled_pixels(node).items() >= {one.SOPInstanceUID: hash(one.PixelData) for one in earlier + datasets}.items()
    )


def trial(folder, seed):
    rng, faults = random.Random(seed), (_truncated_objects, _aborted_associations, _idle_connections, _full_disk)
    with Inbox("PACS", ("127.0.0.1", 0)) as pacs, toy_node(folder, pacs.port, idle_timeout_s=3) as node:
        for fault in faults:
            fault(node, rng)
            datasets, uid = small_study()
            node.send(datasets)
            assert (node.outcome(uid)["state"], len(reports(pacs, uid))) == ("analysed", 1), fault.__name__
    return [fault.__name__.strip("_").replace("_", " ") for fault in faults]
