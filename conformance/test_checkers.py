"""Other people's validators and readers, on the results of real studies and of awkward ones."""

import json
import re
import subprocess

import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import dcmread
from rt_utils import RTStructBuilder

from dicomnode.imaging.files import read_studies
from dicomnode.imaging.volume import Volume
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.result_context import Lineage
from dicomnode.settings.model import Settings
from dicomnode_prostate.wording import impression
from tests.support import needs
from tests.support.analyses import LEFT, RIGHT_APEX, analysis_with, full_report
from tests.support.rewrites import as_enhanced
from tests.support.studies import changed, objects_of, phantom, read_folder, study_of, two_lesions

pytestmark = pytest.mark.slow

ABSENT = dict.fromkeys(
    ["PatientName", "PatientID", "PatientSex", "StudyDate", "StudyTime", "SliceThickness", "FrameOfReferenceUID"]
)
# With and without lesions, and the one whose headers differ most from the others.
REAL = [f"ProstateX-{number:04d}" for number in (0, 2, 6, 218)]
AWKWARD = {
    "negative": lambda: phantom(lesion_lps_mm=None),
    "gland only": lambda: phantom()[:22],
    "no T2": lambda: phantom()[22:],
    "incomplete": lambda: phantom()[:-7],
    "two lesions": two_lesions,
    "accented": lambda: changed(phantom(), SpecificCharacterSet="ISO_IR 100", PatientName="Test^Åéü"),
    "japanese": lambda: changed(
        phantom(), SpecificCharacterSet=["", "ISO 2022 IR 87"], PatientName="Test^Name=試験^名前"
    ),
    "absent attributes": lambda: changed(phantom(), **ABSENT),
}


def tool(*arguments, check=True):
    done = subprocess.run(
        [needs.program(arguments[0]), *map(str, arguments[1:])], capture_output=True, text=True, errors="replace"
    )
    output = done.stdout + done.stderr
    assert done.returncode == 0 or not check, output
    return output


def written(result, study, folder):
    """With the images that it refers to, which dcentvfy wants to see."""
    (folder / "sources").mkdir(exist_ok=True)
    for number, source in enumerate(result.choice.instances or study.instances):
        (folder / "sources" / f"{number}.dcm").write_bytes(source.open().read())
    for one in result.objects:
        if one.output != "source_t2":
            (folder / one.file_name).write_bytes(one.content)
    return folder


@pytest.fixture(scope="module", params=[*REAL, *AWKWARD, "enhanced"])
def case(request, processor, tmp_path_factory):
    if request.param in AWKWARD:
        study = study_of(AWKWARD[request.param]())
    elif request.param == "enhanced":
        study = study_of(as_enhanced(read_folder(needs.real_data() / "studies" / "ProstateX-0002")))
    else:
        (study,) = read_studies(needs.real_data() / "studies" / request.param).studies
    result = processor.process(study, ProcessingRequest(list(processor.outputs)))
    assert "internal error" not in (result.findings.reason or "")
    return result, written(result, study, tmp_path_factory.mktemp("results"))


def assert_valid(folder):
    overlays = sorted(folder.glob("overlay-*.dcm"))
    for path in set(folder.glob("*.dcm")) - set(overlays[1:-1]):
        assert [line for line in tool("dciodvfy", "-new", path).splitlines() if line.startswith("Error")] == []
    # The scanner's own images refer to localizers. And dcentvfy looks for an object with the UID of the study that
    # a structure set names, as PS3.3 C.8.8.5.4 has it do.
    study_uid = dcmread(folder / "sr.dcm").StudyInstanceUID
    not_ours = re.compile(rf"referenced - (\S+ for file <\S+/sources/|{study_uid} for file <\S+/rtstruct)")
    lines = tool("dcentvfy", *folder.rglob("*.dcm"), check=False).splitlines()
    assert [line for line in lines if line.startswith(("Error", "Abort")) and not not_ours.search(line)] == []
    assert "Oncology Measurement Report" in tool("dsrdump", folder / "sr.dcm")


def test_dciodvfy_dcentvfy_and_dsrdump_find_no_error(case):
    assert_valid(case[1])


def test_a_readers_revision_with_extension_and_sextant_segments_is_valid_too(tmp_path):
    processor = Processor(Settings(analysis={"sextant_segments": True}))
    study = study_of(changed(phantom(), SpecificCharacterSet="ISO_IR 100", PatientName="Test^Åéü"))
    warning = "The history says 'Prostatektomie möglich'."
    analysis = analysis_with((LEFT, 7, 0.6), (RIGHT_APEX, 4, 0.2), extension=((19, 12, 0), 8), warnings=[warning])
    first = processor.process(study, ProcessingRequest(["sr"], analysis=analysis))
    earlier = tuple(one.reference for one in first.objects)
    (tmp_path / "earlier").mkdir()
    for one in first.objects:
        (tmp_path / "earlier" / one.file_name).write_bytes(one.content)
    clinical = full_report(analysis)
    clinical = clinical.with_review(clinical.review.model_copy(update={"rejected": ("lesion_2",)}))
    outputs = ["sr", "summary", "overlay", "pdf", "rtstruct"]
    result = processor.process(study, ProcessingRequest(outputs, clinical, Lineage(2, earlier), analysis=analysis))
    assert_valid(written(result, study, tmp_path))
    objects = objects_of(result)
    labels = [segment.SegmentLabel for segment in objects["seg"].SegmentSequence]
    assert (labels[5], sum(label.startswith("Sextant") for label in labels)) == ("Extension (unvalidated)", 6)
    assert {str(one.PatientName) for one in objects.values()} == {"Test^Åéü"}
    assert processor.pipeline.read_report(objects["sr"]).as_json() == result.findings.as_json()
    assert warning in objects["seg"].DerivationDescription
    tool("tid1500reader", "--inputDICOM", tmp_path / "sr.dcm", "--outputMetadata", tmp_path / "sr.json")
    assert "RID50300" in (tmp_path / "sr.json").read_text()


def test_poppler_reads_the_pdf(case, tmp_path):
    result, _ = case
    (tmp_path / "report.pdf").write_bytes(objects_of(result)["pdf"].EncapsulatedDocument)
    text = " ".join(tool("pdftotext", tmp_path / "report.pdf", "-").split())
    assert impression(result.findings) in text
    assert "not for diagnosis" in text


def test_rt_utils_turns_the_structure_set_back_into_the_masks(case, request, tmp_path):
    result, _ = case
    if request.node.callspec.params["case"] not in REAL:
        # rt-utils reads only classic images with complete headers.
        assert ("rtstruct" in objects_of(result)) == (result.findings.status == "analysed")
        return
    (tmp_path / "t2").mkdir()
    for one in result.objects:
        (tmp_path / ("t2" if one.output == "source_t2" else "") / one.file_name).write_bytes(one.content)
    read = RTStructBuilder.create_from(str(tmp_path / "t2"), str(tmp_path / "rtstruct.dcm"))
    masks = {"Prostate": "gland"} | {f"Lesion {one.number}": f"lesion_{one.number}" for one in result.findings.lesions}
    assert read.get_roi_names() == list(masks)
    for roi, key in masks.items():
        theirs, ours = np.moveaxis(read.get_roi_mask_by_name(roi), 2, 0), result.findings.mask_volumes[key].voxels > 0
        assert 2 * (theirs & ours).sum() / (theirs.sum() + ours.sum()) >= 0.97
    contours = [one for roi in read.ds.ROIContourSequence for one in roi.ContourSequence]
    assert min(one.NumberOfContourPoints for one in contours) >= 3


def test_dcmqi_reads_the_same_voxels(case, tmp_path):
    result, folder = case
    masks = result.findings.maps
    if masks is None:
        assert not (folder / "seg.dcm").exists()
        return
    tool("segimage2itkimage", "--inputDICOM", folder / "seg.dcm", "--outputDirectory", tmp_path, "--outputType", "nrrd")
    zones = masks.zones.voxels
    expected = [zones > 0, zones == 1, zones == 2, *masks.lesions, masks.extension]
    expected = [mask for mask in expected if mask is not None and mask.any()]
    assert len(list(tmp_path.glob("*.nrrd"))) == len(expected)
    for number, mask in enumerate(expected, 1):
        read = Volume.from_sitk(sitk.ReadImage(tmp_path / f"{number}.nrrd"))
        assert np.count_nonzero(read.voxels) == mask.sum()
        assert np.array_equal(read.resampled_labels(masks.zones.grid).voxels > 0, mask)
        assert read.grid.voxel_ml == pytest.approx(masks.zones.grid.voxel_ml, rel=1e-3)


def test_dcmqi_reads_the_same_numbers(case, tmp_path):
    result, folder = case
    tool("tid1500reader", "--inputDICOM", folder / "sr.dcm", "--outputMetadata", tmp_path / "sr.json")
    groups = {
        group["TrackingIdentifier"]: group for group in json.loads((tmp_path / "sr.json").read_text())["Measurements"]
    }

    def numbers(name):
        return {item["quantity"]["CodeValue"]: float(item["value"]) for item in groups[name]["measurementItems"]}

    findings = result.findings
    assert ("Prostate" in groups) == (findings.gland is not None)
    if findings.gland:
        assert list(numbers("Prostate").values()) == [
            getattr(findings.gland, name)
            for name in ("volume_ml", "width_mm", "depth_mm", "length_mm", "ellipsoid_volume_ml")
        ]
        assert groups["Prostate"]["segmentationSOPInstanceUID"] == objects_of(result)["seg"].SOPInstanceUID
    for number, lesion in enumerate(findings.lesions or (), 1):
        expected = [lesion.size_mm, lesion.longest_diameter_mm, lesion.volume_ml, lesion.mean_adc_um2_s]
        expected += [lesion.adc_10th_percentile_um2_s, 100 * lesion.probability, lesion.capsule_contact_mm]
        expected += [100 * lesion.share_outside_gland, *lesion.centroid_lps_mm]
        assert list(numbers(f"Lesion {number}").values()) == pytest.approx(expected)
    for name, sextant in (findings.sextants or {}).items():
        percent = numbers(f"Sextant {name.words}").get("P_SIGNIFICANT")
        assert percent == (pytest.approx(100 * sextant.probability) if sextant.seen else None)
        assert groups[f"Sextant {name.words}"]["Laterality"]["CodeMeaning"].lower() == name.side
