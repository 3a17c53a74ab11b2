"""One exam in the forms in which hospitals send it.

A form changes an `Exam` in place, and may return the files to send. Those in `HARMLESS` must give the same volumes from
the same series. Those in `FAULTY` cannot be read for certain, and come with the cause that must be named.
"""

import copy
import io
import warnings
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from pydicom import dcmwrite, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from dicomnode.imaging.instance import Instance
from dicomnode.imaging.study import Study
from tests.support.rewrites import item
from tests.support.studies import ADC, HIGH_B, T2, encoded, series, small_phantom

HARMLESS = {}
FAULTY = {}


@dataclass
class Exam:
    t2: list
    adc: list
    high_b: list
    more: list = field(default_factory=list)

    @classmethod
    def small(cls):
        datasets = small_phantom()
        return cls(*(series(datasets, number) for number in (T2, ADC, HIGH_B)))

    @classmethod
    def chosen(cls, choice):
        return cls(*([image.read() for image in choice.inputs[name].instances] for name in ("t2", "adc", "high_b")))

    @property
    def all(self):
        return [*self.t2, *self.adc, *self.high_b, *self.more]


def files_of(form, exam):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pydicom knows that these values are invalid.
        return form(exam) or [encoded(dataset) for dataset in exam.all]


def study_in(form, exam):
    return Study.of(Instance.from_opener(partial(io.BytesIO, content)) for content in files_of(form, exam))


def harmless(form):
    HARMLESS[form.__name__] = form
    return form


def faulty(cause):
    return lambda form: FAULTY.setdefault(form.__name__, (form, cause))


def store(datasets, vr=None, **values):
    """Stores text or bytes unchecked. The data sets must have been read from Explicit VR Little Endian."""
    for keyword, value in values.items():
        raw = value.encode() if isinstance(value, str) else value
        raw += b" " * (len(raw) % 2)
        for dataset in datasets:
            dataset[keyword] = RawDataElement(Tag(keyword), vr or dictionary_VR(keyword), len(raw), raw, 0, False, True)


def store_numbers(dataset, keyword, numbers, spelling="{:.7f}".format):
    store([dataset], **{keyword: "\\".join(spelling(float(number)) for number in np.ravel(numbers))})


def change_pixels(datasets, change):
    for dataset in datasets:
        dataset.PixelData = np.rint(change(dataset.pixel_array.astype(float))).astype("<u2").tobytes()


def copied(datasets, label, series_number=None, **attributes):
    """With new instance UIDs. With a number, as a series of their own."""
    copies = copy.deepcopy(datasets)
    for dataset in copies:
        dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[dataset.SOPInstanceUID, label])
        if series_number:
            dataset.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[dataset.SeriesInstanceUID, label])
            dataset.SeriesNumber = series_number
        dataset.update(attributes)
    return copies


def tilt(datasets, degrees):
    for dataset in datasets:
        across, down = np.reshape(dataset.ImageOrientationPatient, (2, 3)).astype(float)
        down = np.cos(np.radians(degrees)) * down + np.sin(np.radians(degrees)) * np.cross(across, down)
        store_numbers(dataset, "ImageOrientationPatient", [across, down])


def with_comma(number):
    return f"{number:.7f}".replace(".", ",")


def later_twin(exam, original, **attributes):
    twin = copied(original, "twin", 900 + len(exam.more), **attributes)
    change_pixels(twin, lambda pixels: np.roll(pixels, 3, axis=1))
    exam.more += twin


# A small difference within a series


@harmless
def passes_with_other_timing(exam):
    for stack in (exam.t2, exam.adc, exam.high_b):
        store(stack[1::2], EchoTime=f"{stack[0].EchoTime + 7.3:.1f}", RepetitionTime=f"{stack[0].RepetitionTime + 11}")


@harmless
def echo_time_on_some_slices_only(exam):
    store(exam.t2[::2], EchoTime="")


@harmless
def passes_with_other_tilt(exam):
    tilt(exam.t2[1::3], 0.3)
    tilt(exam.adc[:1], -0.2)


@harmless
def passes_with_other_image_type(exam):
    store(exam.t2[1::2], ImageType="\\".join([*exam.t2[0].ImageType, "FM4_2"]))


@harmless
def spacing_with_other_digits(exam):
    for dataset in exam.all[1::2]:
        store_numbers(dataset, "PixelSpacing", np.multiply(dataset.PixelSpacing, 1.00002))


@harmless
def b_value_by_slice(exam):
    b_value = exam.high_b[0].get("DiffusionBValue") or float(exam.high_b[0][0x0019100C].value)
    for dataset, played in zip(exam.high_b, np.resize([-15, -5, 0, 10], len(exam.high_b)), strict=True):
        dataset.DiffusionBValue = float(b_value + played)


@harmless
def directions_as_played(exam):
    b_value = exam.high_b[0].get("DiffusionBValue") or float(exam.high_b[0][0x0019100C].value)
    for played, gain in ((-10, 8), (-5, 2), (15, 4)):
        direction = copied(exam.high_b, str(played), DiffusionBValue=b_value + played, RescaleSlope=0.25, BitsStored=16)
        change_pixels(direction, partial(np.multiply, gain))
        exam.more += direction
    exam.high_b = []


@harmless
def frame_of_reference_by_image(exam):
    for number, dataset in enumerate(exam.all):
        dataset.FrameOfReferenceUID = f"1.2.3.{number + 1}"


@harmless
def frame_of_reference_by_series(exam):
    for dataset in exam.all:
        dataset.FrameOfReferenceUID = f"1.2.3.{dataset.SeriesNumber}"


@harmless
def adc_without_frame_of_reference(exam):
    store(exam.adc, FrameOfReferenceUID="")


@faulty("its slices do not agree, with 5 images in another plane")
def passes_tilted_apart(exam):
    tilt(exam.t2[1::2], 3)


@faulty("its slices do not agree, with 5 images with another echo time")
def passes_of_other_contrast(exam):
    store(exam.t2[1::2], EchoTime="200")


@faulty("its slices do not agree, with 1 image of another size")
def one_slice_of_other_size(exam):
    store(exam.t2[4:5], PixelSpacing="0.7\\0.7")


@faulty("every second slice is missing")
def one_pass_lost(exam):
    exam.t2 = exam.t2[::2]
    store(exam.t2, SpacingBetweenSlices="3")


@faulty("every second slice is in series")
def passes_as_two_series(exam):
    more = copied(exam.t2, "above")
    for dataset in more:
        dataset.ImagePositionPatient[2] += 30
    slices = exam.t2 + more
    exam.t2 = copied(slices[::2], "even", 4, InstanceNumber=1) + copied(slices[1::2], "odd", 5, InstanceNumber=1)
    store(exam.t2, SpacingBetweenSlices="3")


@faulty("each of its images has its own Series Instance UID")
def series_uid_by_image(exam):
    for number, dataset in enumerate(exam.all):
        dataset.SeriesInstanceUID = f"1.2.3.{number + 1}"


@faulty("its frame of reference is not the T2's")
def patient_moved_to_another_frame(exam):
    store(exam.adc + exam.high_b, FrameOfReferenceUID="1.2.34")


# Values that are written another way


@harmless
def decimal_commas_everywhere(exam):
    change_pixels(exam.adc, lambda pixels: 2 * pixels + 21)
    for dataset in exam.adc:
        dataset.update({"RescaleSlope": 0.5, "RescaleIntercept": -10.5, "BitsStored": 16})
    keywords = ("PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient", "EchoTime", "RepetitionTime")
    for dataset in exam.all:
        for keyword in (*keywords, "RescaleSlope", "RescaleIntercept"):
            if keyword in dataset:
                store_numbers(dataset, keyword, dataset[keyword].value, with_comma)


@harmless
def commas_between_values_and_nulls_after(exam):
    for dataset in exam.all:
        store([dataset], PixelSpacing=",".join(f"{mm:.5f}" for mm in dataset.PixelSpacing) + "\0")


@harmless
def untyped_attributes(exam):
    for dataset in exam.all:
        spacing = "\\".join(map(str, dataset.PixelSpacing))
        store([dataset], "UN", PixelSpacing=spacing, Rows=dataset.Rows.to_bytes(2, "little"))


@harmless
def modality_lut_from_an_offset(exam):
    change_pixels(exam.adc, lambda pixels: 4195 - pixels)
    table = item(ModalityLUTType="US")
    table.add_new("LUTDescriptor", "US", [4096, 100, 16])
    table.add_new("LUTData", "US", list(range(4095, -1, -1)))
    for dataset in exam.adc:
        dataset.update({"ModalityLUTSequence": [table], "BitsStored": 16})


@harmless
def real_world_table_after_another_mapping(exam):
    change_pixels(exam.adc, lambda pixels: 4095 - pixels)
    signal = item(RealWorldValueSlope=7.0, MeasurementUnitsCodeSequence=[item(CodeValue="1")])
    table = item(MeasurementUnitsCodeSequence=[item(CodeValue="um2/s")])
    table.RealWorldValueLUTData = list(map(float, range(4095, -1, -1)))
    for dataset in exam.adc:
        dataset.RealWorldValueMappingSequence = [signal, table]


@harmless
def bits_at_the_top_of_each_word(exam):
    change_pixels(exam.all, lambda pixels: 16 * pixels)
    for dataset in exam.all:
        dataset.HighBit = 15


@harmless
def inverted_about_the_full_scale(exam):
    change_pixels(exam.all, lambda pixels: 4095 - pixels)
    for dataset in exam.all:
        dataset.PhotometricInterpretation = "MONOCHROME1"


@harmless
def inverted_only_for_display(exam):
    store(exam.all, PhotometricInterpretation="MONOCHROME1")


@faulty("its Rescale Slope cannot be read")
def slope_in_words(exam):
    store(exam.adc, RescaleSlope="n/a")


@faulty("its Rescale Slope cannot be read")
def slope_of_zero_on_one_slice(exam):
    store(exam.adc[3:4], RescaleSlope="0")


@faulty("its Rescale Intercept cannot be read")
def intercept_with_two_commas(exam):
    store(exam.adc, RescaleSlope="1", RescaleIntercept="1,000,5")


@faulty("its LUT Data cannot be read")
def modality_lut_cut_short(exam):
    table = item()
    table.add_new("LUTDescriptor", "US", [4096, 0, 16])
    table.add_new("LUTData", "OW", bytes(100))
    for dataset in exam.adc:
        dataset.ModalityLUTSequence = [table]


@faulty("its Pixel Spacing cannot be read")
def spacing_with_commas_for_both_jobs(exam):
    store(exam.t2, PixelSpacing="0,6,0,6")


@faulty("its Image Position (Patient) cannot be read")
def every_second_position_unreadable(exam):
    store(exam.t2[1::2], ImagePositionPatient="1\\2\\-")


# A worse twin of a series


@harmless
def uncorrected_twins_by_type(exam):
    for stack in (exam.t2, exam.adc, exam.high_b):
        later_twin(exam, stack, ImageType=[*(value for value in stack[0].ImageType if value != "DIS2D"), "ND"])


@harmless
def uncorrected_twins_by_name(exam):
    for stack in (exam.t2, exam.adc, exam.high_b):
        later_twin(exam, stack, SeriesDescription=f"{stack[0].SeriesDescription}_ND")


@harmless
def unfiltered_twin_comes_later(exam):
    store(exam.t2, ImageType="ORIGINAL\\PRIMARY\\M\\NORM\\DIS2D")
    later_twin(exam, exam.t2, ImageType="ORIGINAL\\PRIMARY\\M\\DIS2D")


@harmless
def conventional_twins_of_deep_learning(exam):
    store(exam.t2, SeriesDescription="Ax T2 FSE DL", ImageType="DERIVED\\PRIMARY\\OTHER")
    for name in ("ORIG: Ax T2 FSE DL", "Ax T2 FSE", "Ax T2 FSE no DL"):
        later_twin(exam, exam.t2, SeriesDescription=name, ImageType="ORIGINAL\\PRIMARY\\OTHER")
    later_twin(exam, exam.high_b, SeriesDescription=f"ORIG: {exam.high_b[0].SeriesDescription}")


@harmless
def lossy_phase_and_colour_twins(exam):
    later_twin(exam, exam.t2, LossyImageCompression="01")
    later_twin(exam, exam.t2, ImageType="ORIGINAL\\PRIMARY\\P\\NORM\\DIS2D")
    later_twin(exam, exam.adc, PhotometricInterpretation="PALETTE COLOR")


# Copies within a series


@harmless
def everything_exported_three_times(exam):
    exam.more = copied(exam.all, "second") + copied(exam.all, "third", InstanceNumber=900)


@harmless
def some_slices_again_and_compressed(exam):
    exam.more = copied([exam.t2[0], exam.adc[4], exam.high_b[-1]], "again")
    for dataset in exam.more:
        dataset.compress(uid.RLELossless, generate_instance_uid=False)


@harmless
def lossy_copies_in_the_series(exam):
    exam.more = copied(exam.t2, "lossy", LossyImageCompression="01")
    change_pixels(exam.more, lambda pixels: pixels // 8 * 8)


@harmless
def planning_image_in_the_series(exam):
    exam.more = copied(exam.t2[:1], "plan", ImageOrientationPatient=[0, 1, 0, 0, 0, -1])


@faulty("it has several images at one position")
def two_acquisitions_in_one_series(exam):
    exam.more = copied(exam.t2, "again")
    change_pixels(exam.more, lambda pixels: pixels + 1)


# Names


@harmless
def names_as_workstations_spell_them(exam):
    store(exam.all, SpecificCharacterSet="ISO_IR 100", PatientBirthDate="19500102")
    store(exam.t2, PatientName="Müller-O'Neil^Jan^Peter^Dr".encode("latin-1"))
    store(exam.adc, PatientName="MUELLER-ONEIL, JAN", PatientBirthDate="1950.01.02")
    store(exam.high_b, PatientName="", PatientBirthDate="")


@faulty("more than one patient")
def another_given_name(exam):
    store(exam.all, PatientName="Sample^Jan")
    store(exam.adc, PatientName="Sample, Jon")


@faulty("more than one patient")
def ids_that_differ_only_in_invalid_bytes(exam):
    store(exam.all, PatientID=b"\xd81234")
    store(exam.adc, PatientID=b"\xc51234")
    return declaring(exam, b"ISO_IR 192")


def declaring(exam, character_set):
    """Files that declare a character set, whatever their text holds. pydicom would make the text fit it."""

    def element(value):
        value += b" " * (len(value) % 2)
        return b"\x08\x00\x05\x00CS" + len(value).to_bytes(2, "little") + value

    store(exam.all, SpecificCharacterSet="ISO_IR 100")
    for dataset in exam.all:
        dataset.set_original_encoding(False, True, ["latin_1"])
    return [encoded(dataset).replace(element(b"ISO_IR 100"), element(character_set), 1) for dataset in exam.all]


# Files


def bare(dataset, implicit_vr=False, little_endian=True):
    """Without a preamble and meta information."""
    dataset = copy.deepcopy(dataset)
    dataset.preamble = None
    del dataset.file_meta
    if not little_endian:
        dataset.PixelData = np.frombuffer(dataset.PixelData, "<u2").byteswap().tobytes()
    buffer = io.BytesIO()
    dcmwrite(buffer, dataset, implicit_vr=implicit_vr, little_endian=little_endian, force_encoding=True)
    return buffer.getvalue()


@harmless
def bare_data_sets(exam):
    encodings = ((exam.t2, True, True), (exam.adc, False, True), (exam.high_b, False, False))
    return [bare(dataset, *encoding) for stack, *encoding in encodings for dataset in stack]


@harmless
def meta_information_without_preamble(exam):
    return [encoded(dataset)[128 + 4 * (number % 2) :] for number, dataset in enumerate(exam.all)]


@harmless
def implicit_vr_under_an_explicit_label(exam):
    def head(content):
        return content[: 144 + int.from_bytes(content[140:144], "little")]

    return [head(encoded(dataset)) + bare(dataset, implicit_vr=True) for dataset in exam.all]


@harmless
def legacy_converted_under_plain_names(exam):
    from highdicom.legacy import LegacyConvertedEnhancedMRImage

    for dataset in exam.all:
        dataset.update(dict.fromkeys(("ReferringPhysicianName", "PatientBirthDate", "StudyID", "AccessionNumber")))
    store(exam.t2, SeriesDescription="Axial")
    for stack in (exam.t2, exam.adc, exam.high_b):
        number = stack[0].SeriesNumber
        stack[:] = [LegacyConvertedEnhancedMRImage(stack, f"1.2.3.{number}", number, f"1.2.4.{number}", 1)]
