"""What every result object copies from the images, and says of its maker."""

import io

import numpy as np
import pytest
from pydicom import dcmread, uid

from dicomnode import __version__
from dicomnode.choice import Choice, Rating
from dicomnode.imaging.parsing import parse
from dicomnode.imaging.transcoding import as_explicit_little_endian
from dicomnode.outputs import Output
from dicomnode.processing.processor import ProcessingRequest
from dicomnode.result_context import Lineage, ResultContext, copied_digest
from tests.support.forms import Exam, bare, declaring, store, study_in
from tests.support.rewrites import in_syntax, item
from tests.support.studies import encoded, objects_of, phantom, small_phantom, study_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OUTPUTS = {"picture": Output((uid.SecondaryCaptureImageStorage,), 9001, "Picture")}


def study_with(character_set=b"", **values):
    def form(exam):
        store(exam.all, **values)
        return declaring(exam, character_set) if character_set else None

    return study_in(form, Exam(small_phantom()[:2], [], []))


def result_of(study, comment="", with_pixels=True):
    stack = study.series[0].stacks[0]
    choice = Choice(Rating.COMPLETE, None, {}, {"image": stack})
    context = ResultContext("key", choice, stack.instances[0], Lineage(), OUTPUTS, True, model_version="2027.1")
    dataset = context.new_object("picture", "MR")
    dataset.ContentSequence = [item(TextValue=comment)]
    if with_pixels:
        dataset.set_pixel_data(np.zeros((2, 2), "u1"), "MONOCHROME2", 8, generate_instance_uid=False)
    context.finish(dataset)
    return dcmread(io.BytesIO(encoded(dataset)))


def stored(dataset, keyword):
    return dataset.get_item(keyword).value.rstrip(b" ")


@pytest.mark.parametrize(
    ("declared", "name", "written"),
    [
        (b"ISO_IR 192", "Prøve^Åge".encode("latin-1"), "ISO_IR 192"),
        (b"ISO IR 192", "Prøve^Åge".encode(), "ISO_IR 192"),
        (b"UTF8", "Prøve^Åge".encode(), "ISO_IR 192"),
        (b"Not stated", "Prøve^Åge".encode("latin-1"), "ISO_IR 100"),
        (b"Not stated", b"Plain^Name", None),
        (b"ISO 2022 IR 6", "Проба^Тест".encode("cp1251"), "ISO 2022 IR 6"),
        (b"GB18030", "王^小東\\".encode("gb18030"), "GB18030"),
        (b"", "Prøve^Åge".encode(), None),
    ],
)
@pytest.mark.parametrize("comment", ["", "Prüfer Ж"])
def test_identity_keeps_its_bytes_under_a_valid_character_set(declared, name, written, comment):
    identity = {"PatientName": name, "PatientID": name[:4], "IssuerOfPatientID": name, "AccessionNumber": name[:6]}
    result = result_of(study_with(declared, **identity), comment)
    assert {keyword: stored(result, keyword) for keyword in identity} == identity
    assert result.get("SpecificCharacterSet") == ("ISO_IR 192" if comment and name.isascii() else written)
    assert result.ContentSequence[0].TextValue in (comment, "Prüfer ?", "Prufer ?")


@pytest.mark.parametrize(
    ("keyword", "written", "repaired"),
    [
        ("PatientAge", "61", "061Y"),
        ("PatientAge", "61 years", "061Y"),
        ("PatientAge", "7M", "007M"),
        ("PatientAge", "Removed", None),
        ("PatientBirthDate", "1950.01.02", "19500102"),
        ("PatientBirthDate", "2.1.1950", "19500102"),
        ("PatientBirthDate", "01/02/1950", ""),
        ("PatientBirthDate", "00000000", ""),
        ("StudyDate", "2011-07-15", "20110715"),
        ("StudyDate", "20110231", ""),
        ("StudyTime", "11:03:08", "110308"),
        ("StudyTime", "110308,1234567", "110308.123456"),
        ("StudyTime", "256100", ""),
        ("PatientSex", "male", "M"),
        ("PatientSex", "U", ""),
        ("PatientIdentityRemoved", "yes", "YES"),
        ("PatientIdentityRemoved", "maybe", None),
        ("StudyDescription", "MR\\prostate\r\n" + 60 * "x", "MR/prostate  " + 51 * "x"),
        ("StudyDescription", b"\xcc\xd0\xd2", None),
        ("ReferringPhysicianName", b"\xcc\xd0\xd2", ""),
    ],
)
def test_what_is_not_identity_is_repaired_or_left_empty(keyword, written, repaired):
    assert result_of(study_with(**{keyword: written})).get(keyword) == repaired


def test_every_object_names_its_equipment_and_the_time_of_its_series():
    result = result_of(study_with())
    assert (result.Manufacturer, result.SoftwareVersions) == ("dicomnode", [__version__, "2027.1"])
    assert (result.SeriesDate, result.SeriesTime) == (result.ContentDate, result.ContentTime)
    assert len(result.SeriesDate + result.SeriesTime) == 14
    assert "LossyImageCompression" not in result


def test_images_made_from_lossy_input_say_so():
    datasets = small_phantom()[:2]
    datasets[1].compress(uid.JPEG2000, j2k_cr=[5], generate_instance_uid=False)
    study = study_of(datasets)
    result = result_of(study)
    assert (result.LossyImageCompression, result.LossyImageCompressionMethod) == ("01", "ISO_15444_1")
    assert result.LossyImageCompressionRatio > 3
    assert "LossyImageCompression" not in result_of(study, with_pixels=False)


def test_the_digest_of_what_is_copied_follows_just_that():
    def digest(**values):
        return copied_digest(study_with(**values).instances[0])

    assert digest(InstitutionName="Elsewhere") == digest()
    assert len({digest(), digest(PatientAge="061Y"), digest(IssuerOfPatientID="A"), digest(StudyTime="1300")}) == 4


@pytest.mark.parametrize("form", ["big endian", "implicit", "compressed"])
def test_an_image_for_a_peer_keeps_its_values_and_its_text_bytes(form):
    (image,) = small_phantom()[:1]
    pixels = image.pixel_array
    image.update({"SpecificCharacterSet": "ISO_IR 192", "PatientID": "####", "DiffusionBValue": 1400.0})
    image.ReferencedImageSequence = [item(ReferencedSegmentNumber=258)]
    content = {
        "big endian": lambda: bare(image, little_endian=False),
        "implicit": lambda: bare(image, implicit_vr=True),
        "compressed": lambda: encoded(in_syntax(uid.RLELossless, [image])[0]),
    }[form]().replace(b"####", b"\xd8123", 1)
    sent = dcmread(io.BytesIO(encoded(as_explicit_little_endian(parse(io.BytesIO(content))))))
    assert (sent.file_meta.TransferSyntaxUID, stored(sent, "PatientID")) == (uid.ExplicitVRLittleEndian, b"\xd8123")
    assert (sent.DiffusionBValue, sent.ReferencedImageSequence[0].ReferencedSegmentNumber) == (1400, 258)
    assert np.array_equal(sent.pixel_array, pixels)


def test_all_outputs_of_a_study_with_invalid_headers_join_it(processor):
    def form(exam):
        store(exam.all, PatientID=b"\xd81234", PatientAge="61", StudyDate="2011.07.15", LossyImageCompression="01")
        return declaring(exam, b"ISO IR 192")

    study = study_in(form, Exam([dcmread(io.BytesIO(encoded(dataset))) for dataset in phantom()], [], []))
    result = processor.process(study, ProcessingRequest(list(processor.outputs)))
    assert any("lossy" in note for note in result.findings.notes)
    objects = objects_of(result)
    assert {name.partition("-")[0] for name in objects} == set(processor.outputs)
    for name, dataset in objects.items():
        assert stored(dataset, "PatientID") == b"\xd81234"
        if not name.startswith("source_t2"):
            assert (dataset.SpecificCharacterSet, dataset.PatientAge, dataset.StudyDate) == (
                "ISO_IR 192",
                "061Y",
                "20110715",
            )
            assert dataset.SoftwareVersions[1] == processor.analyser.model_version
            assert len(dataset.SeriesDate + dataset.SeriesTime) == 14
            assert dataset.get("LossyImageCompression") == ("01" if "PixelData" in dataset else None)
