"""Two results share their UIDs only if they say the same about the same images."""

from dataclasses import dataclass, field

import pytest

from dicomnode.clinical import Clinical
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.result_context import Lineage
from dicomnode.review import Outline, Review
from dicomnode.settings.model import Settings
from dicomnode.system.content_key import content_key
from tests.support.in_process import toy_installed
from tests.support.studies import changed, small_study, study_of


@pytest.fixture(scope="module")
def toy():
    with toy_installed():
        return Processor(Settings(pipeline="toy"))


@pytest.fixture(scope="module")
def images():
    return small_study()[0]


def uid(processor, datasets, **request):
    return processor.process(study_of(datasets), ProcessingRequest(**request)).objects[0].reference.sop_instance_uid


def test_the_same_study_gives_the_same_uid_in_any_order(toy, images):
    assert uid(toy, images) == uid(toy, images[::-1])


@pytest.mark.parametrize(
    "correction",
    [
        {"PatientName": "OTHER^NAME"},
        {"PatientID": "other"},
        {"AccessionNumber": "other"},
        {"StudyDescription": "other"},
        {"AdditionalPatientHistory": "Post prostatectomy"},
        {"ReferringPhysicianName": "OTHER^DOCTOR"},
        {"IssuerOfPatientID": "other"},
        {"StudyTime": "010203"},
    ],
    ids=lambda correction: next(iter(correction)),
)
def test_corrected_text_gives_a_new_uid(toy, images, correction):
    assert uid(toy, changed(images, **correction)) != uid(toy, images)


def test_each_part_of_a_request_gives_a_new_uid(toy, images):
    reviews = [Review(reviewer=name, outlines={"added_1": Outline(runs=(at, 1))}) for name in "AB" for at in (0, 1)]
    requests = [{}, {"lineage": Lineage(2)}, {"clinical": Clinical(values={"age": 70})}]
    requests += [{"clinical": Clinical(review=review)} for review in reviews]
    assert len({uid(toy, images, **request) for request in requests}) == len(requests)


def test_a_key_holds_the_fields_that_a_repr_hides():
    @dataclass
    class Record:
        hidden: str = field(repr=False)

    assert content_key(Record("a")) != content_key(Record("b"))
    assert content_key({"a": 1, "b": 2}) == content_key({"b": 2, "a": 1})
