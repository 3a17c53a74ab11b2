import contextlib
import io
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.uid import ImplicitVRLittleEndian

from dicomnode.imaging.header import content_digest, read_header
from dicomnode.imaging.parsing import DAMAGE
from tests.support.studies import changed, encoded, phantom

pytestmark = pytest.mark.filterwarnings("ignore")
SLICE = phantom()[0]
TAGS = [element.tag for element in SLICE if not element.keyword.endswith("UID")]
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


@given(st.sampled_from(list(VENDORS)), st.integers(0, 3000), st.sampled_from(["typed", "untyped", "no creator"]))
def test_each_vendors_b_value_is_read_however_it_arrives(vendor, b_value, form):
    group, creator, offset, vr, typed, raw = VENDORS[vendor]
    (dataset,) = changed([SLICE], Manufacturer=vendor)
    if form != "no creator":
        dataset.add_new((group, 0x10), "LO", creator)
    dataset.add_new((group, 0x1000 + offset), *((vr, typed(b_value)) if form == "typed" else ("OB", raw(b_value))))
    assert read_header(dcmread(io.BytesIO(encoded(dataset)))).b_value == b_value


@pytest.mark.parametrize(("name", "expected"), [("*ep_b1400t", 1400), ("ep_b0", 0), ("*ep_b50_800", None)])
def test_a_sequence_name_gives_the_b_value_unless_it_is_a_range(name, expected):
    assert read_header(changed([SLICE], SequenceName=name)[0]).b_value == expected


@given(st.sampled_from(TAGS), st.binary(max_size=12) | st.sampled_from([b"nan ", b"inf ", b"1\\2 ", b"-1", b"1e999 "]))
def test_one_malformed_attribute_does_not_stop_the_reading(tag, junk):
    dataset = dcmread(io.BytesIO(encoded(SLICE)))
    dataset[tag] = RawDataElement(Tag(tag), SLICE[tag].VR, len(junk), junk, 0, False, True)
    header = read_header(dataset)
    assert header.sop_instance_uid == SLICE.SOPInstanceUID
    assert header.plane is None or min(header.plane.pixel_spacing_mm) > 0


@given(st.lists(st.tuples(st.integers(132, 1100), st.integers(0, 255)), max_size=4), st.integers(0, 1500))
def test_damaged_bytes_give_a_header_or_a_known_error(flips, length):
    content = bytearray(encoded(SLICE)[:length])
    for place, value in flips:
        content[place : place + 1] = [value]
    with contextlib.suppress(*DAMAGE):
        assert read_header(dcmread(io.BytesIO(content))).study_uid


def test_the_digest_follows_content_and_not_encoding():
    def digest(dataset):
        dataset = dcmread(io.BytesIO(encoded(dataset)))
        return content_digest(dataset, read_header(dataset))

    (implicit,) = changed([SLICE], InstitutionName="Added by the PACS")
    implicit.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    assert digest(implicit) == digest(SLICE)
    for change in ({"PatientName": "Other^Name"}, {"AccessionNumber": "7"}, {"PixelData": SLICE.PixelData[::-1]}):
        assert digest(changed([SLICE], **change)[0]) != digest(SLICE)


def test_a_header_never_prints_the_patient():
    assert "phantom" not in repr(read_header(SLICE)).lower()


@pytest.mark.parametrize(("items", "expected"), [([b"1400 \0"], 1400), ([], None)])
def test_the_siemens_csa_header_gives_the_b_value_when_the_other_tags_are_gone(items, expected):
    def entry(name, items):
        head = struct.pack("<64si4siii", name, 1, b"IS", 6, len(items), 77)
        return head + b"".join(struct.pack("<4i8s", len(item), len(item), 77, len(item), item) for item in items)

    (dataset,) = changed([SLICE])
    dataset.add_new(
        0x00291010, "OB", b"SV10" + bytes(12) + entry(b"B_value", items) + entry(b"x" * 16 + b"5", [b"7\0"])
    )
    assert read_header(dataset).b_value == expected


def test_a_real_world_value_mapping_counts_only_in_units_of_diffusivity():
    def rescale(unit):
        mapping, code = Dataset(), Dataset()
        code.CodeValue = unit
        mapping.update(
            {"RealWorldValueSlope": 0.5, "RealWorldValueIntercept": 1.0, "MeasurementUnitsCodeSequence": [code]}
        )
        return read_header(changed([SLICE], RescaleSlope=3, RealWorldValueMappingSequence=[mapping])[0]).rescale

    assert (rescale("um2/s"), rescale("1")) == ((0.5, 1), (3, 0))
