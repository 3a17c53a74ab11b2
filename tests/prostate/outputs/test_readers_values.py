"""Every output carries the reader's values, says whose each is, and shows every caution."""

import subprocess

import highdicom as hd
import numpy as np
import pytest
from pydicom import Dataset
from pydicom.pixels import unpack_bits
from pydicom.sr.codedict import codes as dictionary

from dicomnode.clinical import Clinical
from dicomnode.processing.processor import ProcessingRequest
from dicomnode.processing.report_text import report_text
from dicomnode_prostate import codes, wording
from dicomnode_prostate.findings import ModelsUsed
from dicomnode_prostate.outputs import seg
from dicomnode_prostate.outputs.items import add, item
from dicomnode_prostate.pictures import sector_map
from dicomnode_prostate.structures import rgb_of_number
from tests.support import needs
from tests.support.analyses import LEFT, PIPELINE, RIGHT_FRONT, analysis_with, exam, full_report, two_lesion_analysis
from tests.support.studies import (
    changed,
    encoded,
    objects_of,
    phantom,
    segment_points,
    sr_group,
    sr_impression,
    sr_items,
    study_of,
)

OUTPUTS = ["sr", "summary", "overlay", "pdf", "rtstruct", "probability_map"]


def pdf_text(document):
    command = [needs.program("pdftotext"), "-", "-"]
    return " ".join(subprocess.check_output(command, input=document.EncapsulatedDocument).decode().split())


@pytest.fixture(scope="module")
def released(processor):
    analysis = two_lesion_analysis()
    return processor.process(exam().study, ProcessingRequest(OUTPUTS, full_report(analysis), analysis=analysis))


def test_the_seg_and_the_rtstruct_have_the_added_target_with_the_readers_category(released):
    objects = objects_of(released)
    assert [(one.SegmentLabel, one.SegmentAlgorithmType) for one in objects["seg"].SegmentSequence][3:] == [
        ("Lesion 3, right mid TZ, PI-RADS 5 (reader)", "SEMIAUTOMATIC"),
        ("Lesion 1, left mid PZ, PI-RADS 4 (reader)", "SEMIAUTOMATIC"),
        ("Lesion 2, right apex PZ, AI estimate 3", "AUTOMATIC"),
    ]
    assert segment_points(objects["seg"], "Lesion 3").mean(axis=0) == pytest.approx(RIGHT_FRONT, abs=0.3)
    names = [region.ROIName for region in objects["rtstruct"].StructureSetROISequence]
    assert names == ["Prostate", "Lesion 3 PI-RADS 5", "Lesion 1 PI-RADS 4", "Lesion 2"]
    contours = objects["rtstruct"].ROIContourSequence[1].ContourSequence
    points = np.concatenate([np.reshape(contour.ContourData, (-1, 3)) for contour in contours])
    assert points.mean(axis=0) == pytest.approx(RIGHT_FRONT, abs=0.6)


def test_the_sr_has_one_category_for_each_lesion_and_says_whose_it_is(released):
    sr = objects_of(released)["sr"]
    groups = [sr_impression(sr), *(sr_group(sr, f"Lesion {number}") for number in (3, 1, 2))]
    categories = [
        (found.ConceptNameCodeSequence[0].CodeMeaning.split()[0], found.ConceptCodeSequence[0].CodeValue)
        for group in groups
        for found in sr_items(group, "category")
    ]
    expected = [
        ("Reader's", "RID50293"),
        ("Reader's", "RID50300"),
        ("Reader's", "RID50299"),
        ("Algorithm's", "RID50298"),
    ]
    assert categories == expected
    assert PIPELINE.read_report(sr).as_json() == released.findings.as_json()


def test_the_text_and_the_pdf_say_whose_each_value_is(released):
    for text in (report_text(PIPELINE, released.findings, None), pdf_text(objects_of(released)["pdf"])):
        assert "Lesion 3 (added by the reader): right mid TZ, 10 mm, PI-RADS 5 by the reader (T2 5)" in text
        assert "(DWI 3, DCE positive)" in text
        assert "Lesion 2: right apex PZ, 8 mm, estimated category 3, probability 20%" in text
        assert all(words in text for words in ("The model: estimated category 4", "PI-QUAL 3", "RAISED"))


@pytest.mark.parametrize(
    ("name", "shown"), [("O'<b>&Müller^Łukasz", "O'<b>&Müller Lukasz"), ("Yamada=山田^太郎", "Yamada")]
)
def test_the_pdf_names_the_patient_the_study_the_reader_and_the_model(processor, name, shown):
    identity = {"SpecificCharacterSet": "ISO_IR 192", "PatientName": name, "AccessionNumber": "A77"}
    analysis = two_lesion_analysis()
    request = ProcessingRequest(["pdf"], full_report(analysis), analysis=analysis)
    document = objects_of(processor.process(study_of(changed(phantom()[:22], **identity)), request))["pdf"]
    text = pdf_text(document).replace(" ", "")
    for words in (shown, "ID PHANTOM", "A77", "2000-01-01", "Reader: Prüfer", "bundle drawn"):
        assert words.replace(" ", "") in text
    assert document.BurnedInAnnotation == "YES"


def test_a_caution_and_an_uncalibrated_outside_model_show_in_every_output(processor):
    warning = "Diffusion and T2 may not line up."
    models = ModelsUsed("drawn", outside=("Other detector (lesions)",), uncalibrated=True)
    analysis = analysis_with((LEFT, 5.5, 0.6), warnings=[warning], models=models)
    objects = objects_of(processor.process(exam().study, ProcessingRequest(OUTPUTS, analysis=analysis)))
    measured = PIPELINE.measure(analysis, Clinical())
    texts = [
        " ".join(found.get("TextValue", "") for found in sr_impression(objects["sr"]).ContentSequence),
        objects["seg"].DerivationDescription,
        objects["probability_map"].DerivationDescription,
        objects["rtstruct"].StructureSetDescription,
        pdf_text(objects["pdf"]),
        report_text(PIPELINE, analysis, None),
        " ".join(PIPELINE.describe(analysis)),
        " ".join([*measured.warnings, *measured.notes]),
        PIPELINE.table_rows(analysis)["studies"][0]["notes"],
    ]
    for text in texts:
        assert (text.count(warning), text.count(wording.UNCALIBRATED), text.count("Other detector")) == (1, 1, 1)
    assert PIPELINE.read_report(objects["sr"]).as_json() == analysis.as_json()
    assert objects["seg"].SegmentSequence[3].SegmentLabel.endswith("AI uncalibrated 4")

    plain = objects_of(processor.process(exam().study, ProcessingRequest(OUTPUTS[1:3], analysis=two_lesion_analysis())))
    under_the_banner = (135, 5)
    assert (
        objects["summary"].pixel_array[under_the_banner].min()
        > 150
        > plain["summary"].pixel_array[under_the_banner].max()
    )
    assert objects["overlay-001"].PixelData != plain["overlay-001"].PixelData


@pytest.mark.parametrize("sector", codes.SECTORS)
def test_the_sector_map_shows_a_lesion_at_its_level_side_and_depth(sector):
    side, level, part = sector.split("_")
    lesion = two_lesion_analysis().lesions[0].model_copy(update={"sectors": (sector,)})
    picture = np.asarray(sector_map.draw_sector_map([lesion]))
    row, column = np.argwhere((picture == rgb_of_number(1)).all(axis=-1)).mean(axis=0)
    section, across = divmod(column / sector_map.WIDTH * 3, 1)
    assert (("base", "mid", "apex")[int(section)], "left" if across > 0.5 else "right") == (level, side)
    assert (row < 0.48 * sector_map.HEIGHT) == (part in ("AS", "TZa", "PZa"))


def test_the_written_out_codes_are_those_of_the_standard():
    def of_group(number):
        return {
            (one.value, one.scheme_designator, one.meaning)
            for one in getattr(dictionary, f"cid{number}").concepts.values()
        }

    tables = {
        6304: codes.SECTORS,
        6325: codes.STUDY_CATEGORIES,
        6328: codes.REGION_CATEGORIES,
        6329: codes.T2_SCORES["peripheral"],
        6330: codes.T2_SCORES["transition"],
        6331: codes.DWI_SCORES,
        6332: codes.DCE_SCORES,
    }
    for number, table in tables.items():
        assert set(table.values()) <= of_group(number), number
    assert len({code.value for code in codes.PRIVATE_CODES}) == len(codes.PRIVATE_CODES)
    assert all(len(code.value) <= 16 and len(code.meaning) <= 64 for code in codes.PRIVATE_CODES)


def test_colours_and_bits_are_stored_as_other_libraries_read_them():
    for rgb in ((0, 0, 0), (86, 180, 233), *map(rgb_of_number, range(1, 8))):
        assert seg.cielab(rgb) == pytest.approx(hd.color.CIELabColor.from_rgb(*rgb).value, abs=1)
    masks = np.random.default_rng(0).random((3, 5, 7, 9)) > 0.5
    assert np.array_equal(unpack_bits(seg._packed(masks))[: masks.size], masks.ravel())


def test_items_encode_as_pydicom_encodes_them():
    ours, theirs, inner = phantom()[0], phantom()[0], Dataset()
    add(ours, ContentSequence=[item(TextValue="odd", ContentSequence=[], NumericValue="1.5", UID=None), item()])
    inner.update({"TextValue": "odd", "ContentSequence": [], "NumericValue": "1.5", "UID": None})
    theirs.ContentSequence = [inner, Dataset()]
    assert encoded(ours) == encoded(theirs)
