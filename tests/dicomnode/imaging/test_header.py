import io
import struct
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import dcmread
from pydicom.uid import JPEG2000, JPEG2000Lossless

from dicomnode.imaging.attributes import Attributes
from dicomnode.imaging.character_sets import read_character_set
from dicomnode.imaging.header import Plane, header_of, read_header
from dicomnode.imaging.parsing import DamagedObjectError, DicomFile, NotDicomError, as_damage, parse, read_study_uid
from dicomnode.imaging.patient import Patient, count_patients
from tests.support.forms import bare, store
from tests.support.rewrites import item
from tests.support.studies import changed, encoded, small_phantom

pytestmark = pytest.mark.filterwarnings("ignore")
SLICE = small_phantom()[0]
CONTENT = encoded(SLICE)
KEYWORDS = [element.keyword for element in dcmread(io.BytesIO(CONTENT)) if not element.keyword.endswith("UID")]
PIXELS_AT = CONTENT.index(b"\xe0\x7f\x10\x00")
VENDORS = {
    "SIEMENS": (0x0019, "SIEMENS MR HEADER", 0x0C, "IS", lambda b: b, lambda b: f"{b} ".encode()),
    "GE MEDICAL SYSTEMS": (
        0x0043,
        "GEMS_PARM_01",
        0x39,
        "IS",
        lambda b: [10**9 + b, 8],
        lambda b: f"{10**9 + b}\\8".encode(),
    ),
    "Philips": (0x2001, "Philips Imaging DD 001", 0x03, "FL", float, lambda b: struct.pack("<f", b)),
    "UIH": (0x0065, "Image Private Header", 0x09, "FD", float, lambda b: struct.pack("<d", b)),
}


def header_in(content):
    return read_header(DicomFile(io.BytesIO(content)))


def header_with(**values):
    dataset = dcmread(io.BytesIO(CONTENT))
    store([dataset], **values)
    return header_in(encoded(dataset))


def test_a_header_holds_what_the_file_says():
    header = header_with(StudyDate="2011.07.15", AccessionNumber="A7", SeriesDate="20110715", SeriesTime="1101")
    assert (header.sop_instance_uid, header.study_uid) == (SLICE.SOPInstanceUID, SLICE.StudyInstanceUID)
    assert header.patient == Patient("PHANTOM", "Phantom^Prostate", "")
    assert (header.accession_number, header.study_day, header.series_started) == (
        "A7",
        date(2011, 7, 15),
        "201107151101",
    )
    assert (header.series_number, header.image_number, header.image_type) == (1, 7, ("ORIGINAL", "PRIMARY", "M"))
    assert (header.echo_time_ms, header.repetition_time_ms, header.b_value, header.rescale) == (104, 5000, None, (1, 0))
    assert header.plane == Plane(64, 64, (0.625, 0.625), (1, 0, 0, 0, 1, 0), (-19.6875, -19.6875, -13.5))


@given(
    st.sampled_from(list(VENDORS)),
    st.integers(0, 3000),
    st.sampled_from(["typed", "untyped", "no creator", "second block"]),
)
def test_each_vendors_b_value_is_read_however_it_arrives(vendor, b_value, form):
    group, creator, offset, vr, typed, raw = VENDORS[vendor]
    (dataset,) = changed([SLICE], Manufacturer=vendor)
    block = 0x12 if form == "second block" else 0x10
    if form == "second block":
        dataset.add_new((group, 0x10), "LO", "Someone else")
        dataset.add_new((group, 0x1000 + offset), "IS", 7777)
    if form != "no creator":
        dataset.add_new((group, block), "LO", creator)
    dataset.add_new((group, block << 8 | offset), *((vr, typed(b_value)) if form == "typed" else ("OB", raw(b_value))))
    assert header_in(encoded(dataset)).b_value == b_value


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("*ep_b1400t", 1400),
        ("ep_b0", 0),
        ("*re_b1000t", 1000),
        ("*ez_b800#2", 800),
        ("*ep_b50_800", None),
        ("*tse2d1_25", None),
    ],
)
def test_a_sequence_name_gives_the_b_value_unless_it_is_a_range(name, expected):
    assert header_with(SequenceName=name).b_value == expected


@pytest.mark.parametrize(("items", "expected"), [([b"1400 \0"], 1400), ([], None)])
def test_the_siemens_csa_header_gives_the_b_value_when_the_other_tags_are_gone(items, expected):
    def entry(name, items):
        head = struct.pack("<64si4siii", name, 1, b"IS", 6, len(items), 77)
        return head + b"".join(struct.pack("<4i8s", len(item), len(item), 77, len(item), item) for item in items)

    (dataset,) = changed([SLICE])
    # Long enough to lie beyond the first read of the file.
    csa = b"SV10" + bytes(200_000) + entry(b"B_value", items) + entry(b"x" * 16 + b"5", [b"7\0"])
    dataset.add_new(0x00291010, "OB", csa)
    assert header_in(encoded(dataset)).b_value == expected


def test_a_real_world_value_mapping_counts_only_in_units_of_diffusivity():
    def rescale(unit):
        code = item(CodeValue=unit)
        mapping = item(RealWorldValueSlope=0.5, RealWorldValueIntercept=1.0, MeasurementUnitsCodeSequence=[code])
        return read_header(changed([SLICE], RescaleSlope=3, RealWorldValueMappingSequence=[mapping])[0]).rescale

    assert (rescale("um2/s"), rescale("1")) == ((0.5, 1), (3, 0))


@pytest.mark.parametrize(
    ("written", "slope"),
    [("1,5", 1.5), (" +1.5E0\0", 1.5), (",5", 0.5), ("", 1), ("1_5", None), ("nan", None), ("1\\2", None)],
)
def test_a_number_is_read_or_reported_and_never_replaced(written, slope):
    header = header_with(RescaleSlope=written)
    assert header.unreadable == (() if slope else ("RescaleSlope",))
    assert slope is None or header.rescale == (slope, 0)


@given(
    st.sampled_from(KEYWORDS), st.binary(max_size=12) | st.sampled_from([b"nan ", b"inf ", b"1\\2 ", b"-1", b"1e999 "])
)
def test_one_malformed_attribute_changes_nothing_else(keyword, junk):
    header = header_with(**{keyword: junk})
    clean = header_in(CONTENT)
    differing = {name for name in clean.__slots__ if getattr(header, name) != getattr(clean, name)}
    assert len(differing - {"unreadable"}) <= 1
    assert header.plane is None or min(header.plane.pixel_spacing_mm) > 0


@given(st.lists(st.tuples(st.integers(132, PIXELS_AT), st.integers(0, 255)), max_size=4), st.integers(0, len(CONTENT)))
def test_damaged_bytes_give_a_header_or_the_error_for_damage(flips, length):
    content = bytearray(CONTENT[:length])
    for place, value in flips:
        content[place : place + 1] = [value]
    try:
        header = header_in(bytes(content))
    except DamagedObjectError:
        header = None
    if content[:PIXELS_AT] == CONTENT[:PIXELS_AT]:
        assert header.plane.position_lps_mm == (-19.6875, -19.6875, -13.5)
    elif length < CONTENT.index(SLICE.SeriesInstanceUID.encode()):
        assert header is None


@pytest.mark.parametrize("content", [b"", bytes(500), b"\x08\x00 is no image" * 20, b"%PDF-1.7 1.2.840.10008." * 9])
def test_other_files_are_not_taken_for_bare_data_sets(content):
    with pytest.raises(NotDicomError):
        header_in(content)


def test_a_bare_data_set_gets_true_meta_information():
    content = bare(SLICE, implicit_vr=True)
    dataset = parse(io.BytesIO(content))
    assert (dataset.file_meta.TransferSyntaxUID.is_implicit_VR, dataset.PixelData) == (True, SLICE.PixelData)
    assert read_study_uid(io.BytesIO(content)) == SLICE.StudyInstanceUID


def test_faults_of_the_disk_and_of_the_program_are_not_damage():
    class FailingDisk(io.BytesIO):
        def read(self, size=-1):
            raise OSError(5, "Input/output error")

    with pytest.raises(OSError, match="Input/output"):
        parse(FailingDisk())
    for error in (OSError(28, "No space left on device"), MemoryError(), NameError(), AssertionError()):
        with pytest.raises(type(error)), as_damage():
            raise error


def test_every_value_of_real_files_is_found_where_pydicom_finds_it(data):
    folders = {path.parent for path in (data / "vendor-diffusion").rglob("*.dcm")}
    compared = 0
    for path in (min(folder.glob("*.dcm")) for folder in folders):
        with path.open("rb") as file:
            opened = DicomFile(file)
            pixels = b"".join(opened.pixel_chunks())
        dataset = dcmread(path)
        attributes = Attributes.of_file(opened)
        assert pixels == dataset.PixelData
        assert set(opened.elements) == {element.tag for element in dataset.values() if element.tag < 0x7FE00008}
        for element in dataset.values():
            if element.is_raw and element.tag in opened.elements:
                assert attributes.raw(element.tag) == (element.value or b"")
                compared += 1
    assert compared > 2000


@pytest.mark.parametrize(
    ("syntax", "flag", "is_lossy"), [(JPEG2000, "", True), (JPEG2000, "00", False), (JPEG2000Lossless, "01", True)]
)
def test_loss_is_known_from_the_flag_or_the_syntax(syntax, flag, is_lossy):
    attributes = Attributes.of_dataset(changed([SLICE], LossyImageCompression=flag)[0])
    assert header_of(attributes, syntax).is_lossy == is_lossy


def test_a_header_never_prints_the_patient():
    printed = repr(header_with(AccessionNumber="A7777", AdditionalPatientHistory="Phantom pain"))
    assert SLICE.SOPInstanceUID in printed
    assert "phantom" not in printed.lower()
    assert "A7777" not in printed


@pytest.mark.parametrize(
    ("declared", "terms"),
    [
        (b"ISO IR 192", ("ISO_IR 192",)),
        (b"iso-ir100 ", ("ISO_IR 100",)),
        (b"UTF-8", ("ISO_IR 192",)),
        (b"ISO-8859-5", ("ISO_IR 144",)),
        (b"\\ISO_2022_IR_87", ("", "ISO 2022 IR 87")),
        (b"ISO_IR 100\\ISO_IR 192", ("ISO_IR 192",)),
        (b"ISO_IR 6", ()),
        (b"Not stated", ()),
    ],
)
def test_a_character_set_is_recognised_in_other_spellings(declared, terms):
    assert read_character_set(declared).terms == terms


@pytest.mark.parametrize(
    ("first", "second", "people"),
    [
        ("SAMPLE^CASE", "Sample, Case", 1),
        ("SAMPLE^CASE", "Case Sample", 1),
        ("van der Berg^Jan", "VANDERBERG^JAN", 1),
        ("Müller^Jörg", "MULLER^JORG", 1),
        ("Yamada^Taro=山田^太郎", "山田^太郎", 1),
        ("Sample^Case^Middle", "Sample^Case", 1),
        ("Sample^Case^Ann", "Sample^Case^Bob", 2),
        ("Sample^Case", "Sample", 2),
        ("Sample^Case", "Sample^Kase", 2),
        ("Case^1", "Case^2", 2),
        ("山田^太郎", "山田^次郎", 2),
    ],
)
def test_spellings_of_a_name_are_one_patient_only_under_one_id(first, second, people):
    assert count_patients([Patient("7", first, ""), Patient("7", second, "19500102")]) == people
    assert count_patients([Patient("7", first, ""), Patient("8", second, "")]) == 2
    assert count_patients([Patient("7", first, "19500102"), Patient("7", second, "19500103")]) == 2


def test_without_an_id_a_name_must_agree_in_full():
    assert count_patients([Patient("", "Sample^Case^Junior", ""), Patient("", "Sample^Case", "")]) == 2
    assert count_patients([Patient("", "SAMPLE, CASE", ""), Patient("", "Sample^Case^", "")]) == 1
