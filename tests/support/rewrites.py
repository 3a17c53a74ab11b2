"""A Siemens study's pixels under other vendors' headers and in other encodings."""

import copy
import io
import random
import subprocess
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from pydicom import Dataset, dcmread, uid

from tests.support import needs
from tests.support.studies import encoded


def _facts(dataset):
    """Kind and b-value, read as the data's own notes describe them and not by the code under test."""
    kind = "adc" if "ADC" in dataset.ImageType else "dwi" if "TRACEW" in dataset.ImageType else "other"
    return kind, int(dataset[0x0019, 0x100C].value) if kind == "dwi" else 0


def _anonymous(dataset, manufacturer):
    dataset.remove_private_tags()
    dataset.Manufacturer = manufacturer
    if "SequenceName" in dataset:
        del dataset.SequenceName


def _name(dataset, kind, **names):
    if kind != "other":
        dataset.SeriesDescription = dataset.ProtocolName = names[kind]


def as_ge(datasets):
    """b in a private tag with 10^9 added, and an ADC that only its name gives away."""
    for dataset in datasets:
        kind, b_value = _facts(dataset)
        calculated = "CALC" in dataset.SeriesDescription
        _anonymous(dataset, "GE MEDICAL SYSTEMS")
        stated = 1400 if kind == "adc" else b_value
        dataset.private_block(0x0043, "GEMS_PARM_01", create=True).add_new(
            0x39, "IS", [10**9 * bool(stated) + stated, 8, 0, 0]
        )
        if kind != "other":
            dataset.ImageType = (
                "DERIVED\\SECONDARY\\PROCESSED" if kind == "adc" or calculated else "ORIGINAL\\PRIMARY\\OTHER"
            )
        _name(
            dataset,
            kind,
            adc="Apparent Diffusion Coefficient (mm2/s)",
            dwi="DW_Synthetic: Ax DWI" if calculated else "Ax DWI",
        )
    return datasets


def as_philips(datasets):
    """ADC in 1e-3 mm2/s and typed ORIGINAL, a spin-echo label on everything, and scrambled instance numbers."""
    for number, dataset in enumerate(datasets):
        kind, b_value = _facts(dataset)
        _anonymous(dataset, "Philips Medical Systems")
        dataset.private_block(0x2001, "Philips Imaging DD 001", create=True).add_new(0x03, "FL", b_value or 0.001)
        dataset.InstanceNumber = number * 37 % 101
        if kind != "other":
            dataset.ScanningSequence = "SE"
            dataset.ImageType = "ORIGINAL\\PRIMARY\\" + (
                "ADC_UNSPECIFIED\\ADC\\UNSPECIFIED" if kind == "adc" else "M_SE\\M\\SE"
            )
            dataset.RescaleSlope, dataset.RescaleIntercept = 0.001 if kind == "adc" else 2.5, 0
        _name(dataset, kind, adc="dSSh SENSE", dwi="SSh SENSE")
    return datasets


def as_canon(datasets):
    """b in the standard tag, which is absent for b=0."""
    for dataset in datasets:
        kind, b_value = _facts(dataset)
        _anonymous(dataset, "CANON_MEC")
        if b_value:
            dataset.DiffusionBValue = b_value
        if kind != "other":
            dataset.ImageType = "DERIVED\\SECONDARY\\ADC" if kind == "adc" else "ORIGINAL\\PRIMARY\\OTHER"
        _name(dataset, kind, adc="ADC", dwi="AX IsoDWI")
    return datasets


def as_uih(datasets):
    """b in a private tag that implicit VR leaves untyped."""
    for dataset in datasets:
        kind, b_value = _facts(dataset)
        _anonymous(dataset, "UIH")
        if kind == "dwi":
            dataset.private_block(0x0065, "Image Private Header", create=True).add_new(0x09, "FD", float(b_value))
    return in_syntax(uid.ImplicitVRLittleEndian, datasets)


def without_private_tags(datasets):
    for dataset in datasets:
        dataset.remove_private_tags()
    return datasets


def without_any_b_value(datasets):
    for dataset in datasets:
        _anonymous(dataset, "")
    return datasets


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def _item(**attributes):
    return [item(**attributes)]


def as_enhanced(datasets):
    """One Enhanced MR object for each series, with its frames in no order."""
    by_series = defaultdict(list)
    for dataset in shuffled(datasets):
        by_series[dataset.SeriesInstanceUID].append(dataset)
    objects = []
    for images in by_series.values():
        whole = copy.deepcopy(images[0])
        if "MOSAIC" in whole.ImageType:
            continue
        whole.SharedFunctionalGroupsSequence = _item(
            PixelMeasuresSequence=_item(PixelSpacing=whole.PixelSpacing, SliceThickness=whole.SliceThickness),
            MRTimingAndRelatedParametersSequence=_item(RepetitionTime=whole.RepetitionTime),
        )
        whole.PerFrameFunctionalGroupsSequence = []
        for image in images:
            kind, b_value = _facts(image)
            (frame,) = _item(
                PlanePositionSequence=_item(ImagePositionPatient=image.ImagePositionPatient),
                PlaneOrientationSequence=_item(ImageOrientationPatient=image.ImageOrientationPatient),
                MRImageFrameTypeSequence=_item(FrameType=list(image.ImageType)),
                MREchoSequence=_item(EffectiveEchoTime=float(image.EchoTime)),
                PixelValueTransformationSequence=_item(RescaleSlope=1, RescaleIntercept=0),
            )
            if kind == "dwi":
                frame.MRDiffusionSequence = _item(DiffusionBValue=float(b_value))
            whole.PerFrameFunctionalGroupsSequence.append(frame)
        whole.EchoPlanarPulseSequence = "YES" if whole.ScanningSequence == "EP" else "NO"
        _anonymous(whole, "Siemens Healthineers")
        for keyword in (
            "ImagePositionPatient",
            "ImageOrientationPatient",
            "PixelSpacing",
            "EchoTime",
            "RepetitionTime",
            "ScanningSequence",
        ):
            delattr(whole, keyword)
        whole.SOPClassUID, whole.NumberOfFrames = uid.EnhancedMRImageStorage, len(images)
        whole.PixelData = b"".join(image.PixelData for image in images)
        objects.append(whole)
    return objects


def in_syntax(syntax, datasets):
    for dataset in datasets:
        if syntax.is_compressed:
            dataset.compress(syntax, generate_instance_uid=False)
        else:
            dataset.file_meta.TransferSyntaxUID = syntax
    return datasets


def as_jpeg_lossless(datasets):
    """pydicom has no encoder for it."""
    with tempfile.TemporaryDirectory() as folder:
        source, target, compressed = Path(folder) / "in", Path(folder) / "out", []
        for dataset in datasets:
            source.write_bytes(encoded(dataset))
            subprocess.run([needs.dcmtk("dcmcjpeg"), source, target], check=True)
            compressed.append(dcmread(io.BytesIO(target.read_bytes())))
    return compressed


def shuffled(datasets):
    return random.Random(0).sample(datasets, len(datasets))


def lacking(kind, datasets):
    """Without any ADC map, or without any image of b=1000 or more."""
    if kind == "adc":
        return [one for one in datasets if "ADC" not in one.ImageType]
    return [one for one in datasets if "CALC" not in one.SeriesDescription and "1400" not in one.SeriesDescription]


HEADERS = {
    "GE": as_ge,
    "Philips": as_philips,
    "Canon": as_canon,
    "UIH": as_uih,
    "Enhanced MR": as_enhanced,
    "no private tags": without_private_tags,
    "no b-value at all": without_any_b_value,
    "shuffled": shuffled,
}
ENCODINGS = {
    "implicit VR": partial(in_syntax, uid.ImplicitVRLittleEndian),
    "deflate": partial(in_syntax, uid.DeflatedExplicitVRLittleEndian),
    "RLE": partial(in_syntax, uid.RLELossless),
    "JPEG lossless": as_jpeg_lossless,
    "JPEG-LS": partial(in_syntax, uid.JPEGLSLossless),
    "JPEG 2000": partial(in_syntax, uid.JPEG2000Lossless),
}
