"""Other people's validators and readers, on the results of real studies and of awkward ones."""

import json
import subprocess

import numpy as np
import pytest
import SimpleITK as sitk

from dicomnode.imaging.files import read_studies
from dicomnode.imaging.volume import Volume
from dicomnode.result_context import Lineage
from tests.support import needs
from tests.support.rewrites import as_enhanced
from tests.support.studies import changed, objects_of, phantom, read_folder, study_of

ABSENT = dict.fromkeys(
    ["PatientName", "PatientID", "PatientSex", "StudyDate", "StudyTime", "SliceThickness", "FrameOfReferenceUID"]
)
AWKWARD = {
    "negative": lambda: phantom(lesion_lps_mm=None),
    "extension": lambda: phantom(lesion_lps_mm=(19.0, 13.0, 0.0)),
    "gland only": lambda: phantom()[:22],
    "no T2": lambda: phantom()[22:],
    "absent attributes": lambda: changed(phantom(), **ABSENT),
}


def tool(*arguments):
    done = subprocess.run([needs.program(arguments[0]), *map(str, arguments[1:])], capture_output=True, text=True)
    output = done.stdout + done.stderr
    assert done.returncode == 0, output
    return output


def written(result, folder):
    for one in result.objects:
        (folder / f"{one.output}.dcm").write_bytes(one.content)
    return folder


@pytest.fixture(scope="module", params=[*needs.STUDY_NAMES, *AWKWARD, "enhanced"])
def case(request, processor, tmp_path_factory):
    if request.param in AWKWARD:
        study = study_of(AWKWARD[request.param]())
    elif request.param == "enhanced":
        study = study_of(as_enhanced(read_folder(needs.real_data() / "studies" / "ProstateX-0002")))
    else:
        (study,) = read_studies(needs.real_data() / "studies" / request.param).studies
    result = processor.process(study)
    assert "internal error" not in (result.findings.reason or "")
    return result, written(result, tmp_path_factory.mktemp("results"))


def assert_valid(folder):
    for path in folder.glob("*.dcm"):
        assert [line for line in tool("dciodvfy", "-new", path).splitlines() if line.startswith("Error")] == []
    assert "Oncology Measurement Report" in tool("dsrdump", folder / "sr.dcm")


def test_dciodvfy_and_dsrdump_find_no_error(case):
    assert_valid(case[1])


def test_a_revision_is_valid_too(processor, tmp_path):
    earlier = tuple(one.reference for one in processor.process(study_of(phantom())).objects)
    assert_valid(written(processor.process(study_of(phantom()), Lineage(2, earlier)), tmp_path))


def test_dcmqi_reads_the_same_voxels(case, tmp_path):
    result, folder = case
    masks = result.findings.masks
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
        assert numbers("Prostate") == {"118565006": findings.gland.volume_ml}
        assert groups["Prostate"]["segmentationSOPInstanceUID"] == objects_of(result)["seg"].SOPInstanceUID
    for number, lesion in enumerate(findings.lesions or (), 1):
        sizes = [lesion.volume_ml, lesion.longest_diameter_mm, lesion.mean_adc_um2_s, 100 * lesion.probability]
        expected = [*sizes, lesion.capsule_contact_mm, *lesion.centroid_lps_mm]
        assert list(numbers(f"Lesion {number}").values()) == pytest.approx(expected)
    for name, sextant in (findings.sextants or {}).items():
        assert numbers(f"Sextant {name.words}")["P_SIGNIFICANT"] == pytest.approx(100 * sextant.probability)
        assert groups[f"Sextant {name.words}"]["Laterality"]["CodeMeaning"].lower() == name.side
