import io
import json

import pytest
from pydantic import TypeAdapter
from pydicom import uid

from dicomnode.imaging.digest import image_part, pixel_part, read_header_and_digest, with_text
from dicomnode.imaging.header import Header
from tests.support import release
from tests.support.forms import bare
from tests.support.rewrites import as_enhanced, in_syntax
from tests.support.studies import changed, encoded, small_phantom, study_of, write_study

SLICE = small_phantom()[0]
STORED_BY_RELEASE = """
import json, pathlib, sys
from pydantic import TypeAdapter
from pydicom import dcmread
from dicomnode.imaging.header import Header, content_digest, read_header

stored = []
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    header = read_header(dataset := dcmread(path))
    stored.append([content_digest(dataset, header), TypeAdapter(Header).dump_json(header).decode()])
pathlib.Path(sys.argv[2]).write_text(json.dumps(stored))
"""


def digest(content):
    return read_header_and_digest(io.BytesIO(content))[1]


def digest_with(**attributes):
    return digest(encoded(changed([SLICE], **attributes)[0]))


def test_the_digest_does_not_follow_the_encoding_or_what_a_pacs_adds():
    (deflated,) = in_syntax(uid.DeflatedExplicitVRLittleEndian, changed([SLICE]))
    forms = (digest(bare(SLICE, implicit_vr=True)), digest(encoded(deflated)), digest_with(InstitutionName="PACS"))
    assert {*forms, study_of([SLICE]).instances[0].digest} == {digest_with()}


@pytest.mark.parametrize(
    "change", [{"PatientName": "Other^Name"}, {"AccessionNumber": "7"}, {"RescaleSlope": 2}, {"StudyID": "2"}]
)
def test_a_correction_of_the_image_changes_its_part(change):
    assert image_part(digest_with(**change)) != image_part(digest_with())
    assert pixel_part(digest_with(**change)) == pixel_part(digest_with())


def test_other_pixels_change_their_part():
    assert pixel_part(digest_with(PixelData=SLICE.PixelData[::-1])) != pixel_part(digest_with())


@pytest.mark.parametrize(
    "keyword", ["StudyDescription", "SeriesDescription", "ProtocolName", "AdditionalPatientHistory", "PatientComments"]
)
def test_a_correction_of_text_alone_changes_the_digest(keyword):
    corrected = digest_with(**{keyword: "Post prostatectomy"})
    assert corrected != digest_with()
    assert image_part(corrected) == image_part(digest_with())


@pytest.mark.slow
def test_what_the_first_release_stored_still_loads_and_tells_a_repeat(tmp_path):
    datasets = [
        *changed([SLICE], SpecificCharacterSet="ISO_IR 100", PatientName="Test^Åéü", ReasonForStudy="PSA 7"),
        *changed(small_phantom()[-1:], RescaleSlope="1.5", StudyID="4", SeriesTime="120000.25"),
        *in_syntax(uid.RLELossless, changed([SLICE])),
        *as_enhanced(small_phantom()[:3]),
    ]
    release.python(STORED_BY_RELEASE, write_study(datasets, tmp_path / "images"), tmp_path / "stored.json")
    for dataset, (stored_digest, stored_header) in zip(
        datasets, json.loads((tmp_path / "stored.json").read_text()), strict=True
    ):
        header = TypeAdapter(Header).validate_json(stored_header)
        assert with_text(stored_digest, header) == digest(encoded(dataset))
