"""C-FIND and C-MOVE against archives that misbehave in the ways that real ones do."""

from contextlib import closing, contextmanager
from datetime import date

import pytest
from pydicom import Dataset
from pydicom.uid import ImplicitVRLittleEndian, MRImageStorage
from pynetdicom import AE, evt

from dicomnode.errors import NodeError, UsageError
from dicomnode.network import archive
from dicomnode.network.archive import Archive, FoundStudy, Moved, NothingMovedError
from dicomnode.network.listener import AccessPolicy, Handlers, Listener
from dicomnode.node.admin.pull import parse_dates
from dicomnode.settings.peers import Peer
from tests.support.studies import small_study

IMAGES, STUDY_UID = small_study()
STUDY = FoundStudy(STUDY_UID, "A1")


@contextmanager
def serving(sop_class, event, handler):
    entity = AE("ARCHIVE")
    entity.add_supported_context(sop_class, ImplicitVRLittleEndian)
    entity.add_requested_context(MRImageStorage)
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(event, handler)])
    try:
        yield Archive(Peer(ae_title="ARCHIVE", host="127.0.0.1", port=server.server_address[1]), "NODE", None)
    finally:
        entity.shutdown()


def match(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


@pytest.mark.parametrize("knows_series", [True, False])
def test_what_an_archive_that_ignores_every_key_returns_is_checked(knows_series):
    studies = {
        "1.1": ("A1", "20200101", "MRI Prostate [mp]", ["SR", "MR"]),
        "1.2": ("A12", "20200101", "CT prostate [mp]", ["CT"]),
        "1.3": ("A3", "20200102", "MRI Prostate [mp]", ["MR"]),
        "1.4": ("A4", "20200101", "MRI Knee m", ["MR"]),
    }

    def find(event):
        if event.identifier.QueryRetrieveLevel == "STUDY":
            for uid, (number, day, description, modalities) in studies.items():
                keys = {} if knows_series else {"ModalitiesInStudy": modalities}
                keys |= {"AccessionNumber": number, "StudyDate": day, "StudyDescription": description}
                yield 0xFF01, match(StudyInstanceUID=uid, **keys)
        elif knows_series:
            for modality in studies[event.identifier.StudyInstanceUID][-1]:
                yield 0xFF00, match(Modality=modality)
        else:
            yield 0xC000, None

    with serving(archive.FIND, evt.EVT_C_FIND, find) as source:
        assert source.by_days([date(2020, 1, 1)], "*PROSTAT*[mp]") == [FoundStudy("1.1", "A1")]
        assert [study.study_uid for study in source.by_days([date(2020, 1, 1)], "")] == ["1.1", "1.4"]
        assert source.by_accession(" a1") == [FoundStudy("1.1", "A1")]
        with pytest.raises(UsageError, match="wildcard"):
            source.by_accession("A*")
        with pytest.raises(NothingMovedError, match="does not offer C-MOVE"):
            source.move(STUDY)


def test_a_move_that_ends_with_a_warning_is_no_failure_unless_nothing_came():
    statuses = [0, 0xC000, 0] + [0xA700] * 3
    node = Listener(("127.0.0.1", 0), Handlers(lambda sender, received: statuses.pop(0)), AccessPolicy())

    def move(event):
        yield ("127.0.0.1", node.port) if event.move_destination == "NODE" else (None, None)
        yield len(IMAGES)
        for image in IMAGES:
            yield 0xFF00, image

    with serving(archive.MOVE, evt.EVT_C_MOVE, move) as source, closing(node):
        assert source.move(STUDY) == Moved(count=2, failed_count=1)
        with pytest.raises(NothingMovedError, match="could send nothing to the node"):
            source.move(STUDY)
        with pytest.raises(NothingMovedError, match="does not know the node's AE title"):
            Archive(source.peer, "OTHER", None).move(STUDY)


def test_a_move_that_succeeds_without_an_object_has_failed():
    def move(event):
        yield "127.0.0.1", 1
        yield 0

    with serving(archive.MOVE, evt.EVT_C_MOVE, move) as source, pytest.raises(NothingMovedError, match="no object"):
        source.move(STUDY)


def test_after_a_move_that_breaks_off_images_may_still_come():
    def move(event):
        event.assoc.abort()
        yield None, None

    with serving(archive.MOVE, evt.EVT_C_MOVE, move) as source, pytest.raises(NodeError, match="broke off") as raised:
        source.move(STUDY)
    assert not isinstance(raised.value, NothingMovedError)


@pytest.mark.parametrize("text", ["2024-02-28..2024-03-01", "20240228-20240301", " 2024/02/28 to 2024.03.01 "])
def test_a_range_of_dates_is_read_in_several_spellings(text):
    assert [day.day for day in parse_dates(text)] == [28, 29, 1]


@pytest.mark.parametrize("text", ["01/02/2024", "2024-02-30", "2024-03-01..2024-02-28"])
def test_unclear_dates_are_refused(text):
    with pytest.raises(NodeError, match="--dates"):
        parse_dates(text)
