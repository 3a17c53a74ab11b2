import csv
import json
import shutil

import h5py
import numpy as np
import pytest

from dicomnode.errors import NodeError, UnusableImagesError
from dicomnode_models.data.folds import fold_of
from dicomnode_models.data.labelled import ReadOptions
from dicomnode_models.data.layouts import open_data
from dicomnode_models.data.picai_patients import PROSTATEX_NAMES
from dicomnode_prostate.anatomy.sextants import SEXTANTS, SextantFrame
from dicomnode_prostate.settings import AnalysisSettings
from tests.support import cohorts
from tests.support.analyses import sextant_at
from tests.support.studies import as_new_study, phantom, write_study


@pytest.mark.parametrize(
    "write", [cohorts.exam_folders, cohorts.picai, cohorts.prostate158, cohorts.nnunet, cohorts.decathlon]
)
def test_each_layout_gives_the_same_exams(tmp_path, write):
    write(tmp_path)
    positive, negative = (record.read() for record in open_data(tmp_path, options=ReadOptions(b_value=2000)).exams)
    (target,) = positive.targets
    assert target.position_lps_mm == pytest.approx((14, 11, 0), abs=0.3)
    assert target.is_cancer
    assert (negative.targets, negative.targets_complete, negative.grade) == ((), True, 0)
    assert np.array_equal(negative.zones.voxels, cohorts.volumes(False)["zones"].voxels)
    assert np.array_equal(negative.gland.voxels, cohorts.volumes(False)["gland"].voxels)
    assert np.array_equal(negative.t2.voxels, cohorts.volumes(False)["t2"].voxels)
    adc = positive.diffusion.adc
    assert adc.voxels[tuple(adc.grid.to_index(target.position_lps_mm).round().astype(int))] < 900
    assert positive.diffusion.b_value == 2000


def test_a_label_that_is_not_known_is_noted_and_left_out(tmp_path):
    cohorts.decathlon(tmp_path)
    (note,) = open_data(tmp_path).notes
    assert "'bladder' was taken as background" in note


def test_the_nnunet_export_of_picai_keeps_its_adc_its_grades_and_its_folds(tmp_path):
    found = cohorts.volumes(True)
    for index, kind in enumerate(cohorts.IMAGES):
        cohorts.save(found[kind], tmp_path / "imagesTr" / f"11373_1001396_{index:04d}.nii.gz")
    cohorts.save(found["lesion"], tmp_path / "labelsTr" / "11373_1001396.nii.gz")
    description = {"channel_names": {"0": "T2W", "1": "CT", "2": "HBV"}, "labels": {"background": 0, "lesion": 1}}
    (tmp_path / "dataset.json").write_text(json.dumps(description))
    (record,) = open_data(tmp_path).exams
    exam = record.read()
    assert np.array_equal(exam.diffusion.adc.voxels, found["adc"].voxels)
    assert (record.patient, exam.grade, exam.targets_complete) == ("ProstateX-0000", 3, True)


def test_picai_takes_the_grades_of_binary_masks_from_the_marksheet_and_folds_from_the_mapping(tmp_path):
    cohorts.picai(tmp_path)
    labels = tmp_path / "picai_labels"
    (labels / "csPCa_lesion_delineations/human_expert/resampled/10000_1000000.nii.gz").unlink()
    lesion = cohorts.volumes(True)["lesion"]
    two_lesions = (lesion.voxels > 0).astype(np.uint8)
    two_lesions[2:4, 5:10, 5:10] = 1
    cohorts.save(
        lesion.with_voxels(two_lesions), labels / "csPCa_lesion_delineations/human_expert/Pooch25/10000_1000000.nii.gz"
    )
    rows = 'patient_id,study_id,lesion_ISUP,case_ISUP\n10000,1000000,"3,1,N/A,5",5\n10001,1000001,,0\n'
    (labels / "clinical_information/marksheet.csv").write_text(rows)
    (labels / "additional_resources").mkdir()
    (labels / "additional_resources/ProstateX-mapping.json").write_text(
        '{"ProstateX-0006_10-21-2011": "10001_1000001"}'
    )
    first, second = open_data(tmp_path).exams
    by_size = sorted(first.read().targets, key=lambda target: target.outline.voxels.sum())
    assert [target.grade for target in by_size] == [3, 5]
    assert (first.patient, second.patient) == ("PICAI-10000", "ProstateX-0006")


def test_the_fold_of_a_prostatex_patient_stays():
    assert [fold_of(f"ProstateX-{number:04d}") for number in range(8)] == [0, 4, 0, 4, 3, 1, 3, 1]
    assert len(PROSTATEX_NAMES) == len(set(PROSTATEX_NAMES.values())) == 327


def test_the_mapping_holds_exactly_the_men_of_picai_whom_the_label_maps_leave_to_prostatex(data):
    with (data / "label-maps/marksheet.csv").open() as file:
        others = {row["patient_id"] for row in csv.DictReader(file)}
    assert set(PROSTATEX_NAMES) == {str(number) for number in range(10000, 11476)} - others


@pytest.mark.parametrize(("to_left", "to_head"), [(True, True), (True, False), (False, True), (False, False)])
def test_ucsf_takes_its_directions_from_the_named_sextants(tmp_path, to_left, to_head):
    cohorts.ucsf(tmp_path, to_left, to_head)
    positive, negative = open_data(tmp_path).exams
    assert (positive.patient, positive.scanner, negative.scanner) == (negative.patient, "GE MR750", "GE HDxt")
    exam = positive.read()
    gland = exam.gland.resampled_labels(exam.gland.grid.upright())
    truth = cohorts.volumes(True)["t2"]
    assert np.allclose(exam.t2.resampled(gland.grid).voxels, truth.resampled(truth.grid.upright()).voxels, atol=0.1)
    cancer, benign = exam.targets
    assert sextant_at(SextantFrame.of(gland), cancer.position_lps_mm) == "left_mid"
    assert [(box.grade, box.pirads, box.is_box, box.is_cancer) for box in (cancer, benign)] == [
        (3, 5, True, True),
        (0, 3, True, False),
    ]
    assert exam.sextant_grades == dict.fromkeys(SEXTANTS, 0) | {"left_mid": 2, "right_apex": 1}
    assert (exam.grade, exam.pirads, exam.targets_complete) == (3, 5, True)


def swap(key, first, second):
    def change(file):
        values = file[key][()]
        values[[first, second]] = values[[second, first]]
        file[key][...] = values

    return change


@pytest.fixture(scope="module")
def ucsf_exam(tmp_path_factory):
    cohorts.ucsf(folder := tmp_path_factory.mktemp("ucsf"))
    return folder / "10040446.hdf5"


def changed_copy(exam, folder, change):
    shutil.copy(exam, folder)
    with h5py.File(folder / exam.name, "r+") as file:
        change(file)
    return open_data(folder).exams[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (swap("sextant_masks", 0, 3), "conflict on which side is the left"),
        (swap("sextant_masks", 0, 2), "conflict on which end is the apex"),
        (swap("sextant_ISUP", 0, 1), "its grades conflict: 'right_apex_ISUP'"),
        (lambda file: file.pop("ADC_regis"), "no array 'ADC_regis'"),
        (lambda file: file.attrs.pop("z_spacing"), "no spacing in mm"),
    ],
)
def test_ucsf_refuses_an_exam_that_contradicts_itself(ucsf_exam, tmp_path, change, message):
    with pytest.raises(NodeError, match=f"10040446.hdf5: .*{message}") as raised:
        changed_copy(ucsf_exam, tmp_path, change).read()
    assert isinstance(raised.value, UnusableImagesError) == ("conflict" in message)


def test_a_ucsf_cancer_outside_the_boxes_leaves_the_targets_incomplete(ucsf_exam, tmp_path):
    def add_cancer_at_right_base(file):
        file["US_target_sextant_ISUP"][2] = 4

    exam = changed_copy(ucsf_exam, tmp_path, add_cancer_at_right_base).read()
    assert (exam.grade, exam.sextant_grades["right_base"], exam.targets_complete) == (4, 4, False)


def test_a_site_is_read_with_the_nodes_rules_and_lists_what_has_no_partner(tmp_path):
    studies = {
        "all/early": {"PatientID": "007", "StudyDate": "20190220"},
        "all/late": {"PatientID": "007", "StudyDate": "20220601", "AdditionalPatientHistory": "post prostatectomy"},
        "other": {"PatientID": "8", "StudyDate": "20190220", "StudyDescription": "Prostate protocol Z"},
    }
    for folder, attributes in studies.items():
        write_study(as_new_study(phantom(), **attributes), tmp_path / folder)
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty" / "image.dcm").write_text("junk")
    rows = ["MRN,Date,Gleason", "7,2019-03-01,3+3", "7,2022-06-20,4+4", "8,2019-03-01,benign", "9,2019-03-01,4+3"]
    (tmp_path / "biopsies.csv").write_text("\n".join(rows))
    data = open_data(tmp_path, options=ReadOptions(AnalysisSettings(treated_patterns=["protocol Z"])))
    early, late, other = data.exams
    assert [(record.name, record.grade) for record in data.exams] == [("early", 1), ("late", 4), ("other", 0)]
    assert [item.name for item in data.unmatched] == ["9 (row 5)", "empty"]
    assert early.read().grade == 1
    with pytest.raises(UnusableImagesError, match="prostatectomy"):
        late.read()
    with pytest.raises(UnusableImagesError, match="rule of this site"):
        other.read()
    (tmp_path / "biopsies.csv").write_text("accession,gleason\n99,3+3")
    with pytest.raises(NodeError, match=r"no row of .* belongs to a study"):
        open_data(tmp_path)
