"""`dicomnode import-model`, and the bundles that it makes, as a user meets them."""

import json
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import dicomnode as package
from dicomnode.bundle import MANIFEST_NAME, Bundle
from dicomnode.errors import NodeError, UsageError
from dicomnode_models.importing.names import channels_of, labels_of, role_of
from dicomnode_models.importing.pickles import read_checkpoint, read_pickle
from dicomnode_models.importing.role import Role
from dicomnode_models.importing.source import ImportOptions
from dicomnode_prostate.outside_plan import Channel, Label
from dicomnode_prostate.plan import Plan
from tests.support.in_process import dicomnode
from tests.support.outside_onnx import voxelwise, write_described

# A rule in the form of a network: the ADC is low, and the high-b image is bright.
DETECTOR = voxelwise([[0, 0], [-0.02, 0.5]], [0, -48])
DESCRIPTION = {
    "name": "Test detector",
    "channels": ["adc", "high_b"],
    "labels": ["background", "lesion"],
    "spacing_mm": [1, 1, 3],
    "normalisation": "none",
    "patch_size": [8, 48, 48],
    "axes": "RAI",
}


def plan_in(bundle):
    return Bundle.open(bundle).read_plan(Plan)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    model = write_described(folder / "model", DETECTOR, **DESCRIPTION)
    (model.parent / "LICENSE").write_text("For tests only.")
    done = dicomnode("import-model", model, "--out", folder / "bundle")
    assert "Imported Test detector as the lesion detector" in done.stdout
    assert "dicomnode calibrate" in done.stdout
    return folder / "bundle"


def test_an_imported_detector_finds_the_lesion_on_its_side_and_is_named_and_uncalibrated(detector, phantom_folder):
    findings = package.analyse(phantom_folder, models=detector)
    (lesion,) = findings.lesions
    assert {name.split("_")[0] for name in lesion.sextants} == {"left"}
    assert (list(findings.outside_models), findings.uncalibrated) == (["Test detector (lesions)"], True)
    assert "For tests only." in (detector / "outside-lesions.md").read_text()


@pytest.mark.slow
def test_serving_needs_no_library_of_training_and_unpickles_nothing(detector, phantom_folder):
    code = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys(['torch', 'onnx', 'monai', 'nnunet', 'nnunetv2', 'scipy']))\n"
        "sys.addaudithook(lambda event, details: event == 'pickle.find_class' and print(details))\n"
        "import dicomnode\n"
        f"print(len(dicomnode.analyse({str(phantom_folder)!r}, models={str(detector)!r}).lesions))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "1\n"


def test_a_second_import_keeps_the_other_model_and_replaces_its_own_kind(detector, tmp_path):
    gland = DESCRIPTION | {"name": "Gland", "channels": ["t2"], "labels": ["prostate"]}
    model = write_described(tmp_path / "gland", voxelwise([[1]], [0]), **gland)
    dicomnode("import-model", model, "--models", detector, "--out", tmp_path / "both")
    both = plan_in(tmp_path / "both")
    assert (both.outside_gland.name, both.outside_lesions) == ("Gland", plan_in(detector).outside_lesions)

    model = write_described(tmp_path / "other", voxelwise([[0, 0], [1, 1]], [0, 0]), **DESCRIPTION)
    dicomnode("import-model", model, "--models", tmp_path / "both", "--out", tmp_path / "again", "--name", "Other")
    again = plan_in(tmp_path / "again")
    assert (again.outside_gland, again.outside_lesions.name) == (both.outside_gland, "Other")
    assert Bundle.open(tmp_path / "again").read_network("outside-lesions-0") == model.read_bytes()


def test_a_bundle_whose_model_does_not_fit_its_plan_is_refused_when_it_loads(detector, phantom_folder, tmp_path):
    shutil.copytree(detector, tmp_path / "bundle")
    (tmp_path / "bundle/outside-lesions-0.onnx").write_bytes(voxelwise([[0], [1]], [0, 0]))
    Bundle.write(tmp_path / "bundle", "prostate", plan_in(detector))
    with pytest.raises(NodeError, match=r"must take images of shape \(1, 2, 8, 48, 48\), but .* \(1, 1, z, y, x\)"):
        package.analyse(phantom_folder, models=tmp_path / "bundle")


@pytest.mark.parametrize(
    ("changes", "code", "message"),
    [
        ({"channels": ["t2"]}, 1, "must take images of shape (1, 1, 8, 48, 48), but it takes images of shape (1, 2,"),
        ({"labels": ["background", "pz", "tz"]}, 1, "must give scores of shape (1, 3, 8, 48, 48), but it gives"),
        ({"channels": ["adc", "ktrans"]}, 2, "cannot tell which images the model takes"),
        ({"patch_size": None}, 1, "needs a patch_size"),
        ({"patch_size": [999, 999, 999]}, 1, "at most"),
        ({"spacing": [3, 1, 1]}, 1, "spacing: unknown key"),
        ({"normalisation": None}, 1, "normalisation: Field required"),
        ({"normalisation": "zscores"}, 1, "'z-score', 'min-max' or 'none'"),
        ({"axes": "LRS"}, 1, "'LRS' is not an orientation"),
        ({"files": ["gone.onnx"]}, 1, "gone.onnx is missing"),
    ],
)
def test_a_wrong_description_names_its_fault_and_leaves_nothing(tmp_path, changes, code, message):
    model = write_described(tmp_path / "model", DETECTOR, **DESCRIPTION | changes)
    assert message in dicomnode("import-model", model, "--out", tmp_path / "bundle", expect=code).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_model_is_found_in_a_zip_with_its_weights_apart_and_a_description_from_windows(detector, tmp_path):
    model = write_described(tmp_path / "model", DETECTOR, **DESCRIPTION)
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights.data", size_threshold=0)
    description = model.with_suffix(".toml")
    description.write_text(description.read_text(), encoding="utf-8-sig", newline="\r\n")
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        for file in model.parent.iterdir():
            archive.write(file, f"download/model/{file.name}")
    dicomnode("import-model", tmp_path / "model.zip", "--out", tmp_path / "bundle")
    assert plan_in(tmp_path / "bundle") == plan_in(detector)


def test_what_is_no_single_model_or_would_be_overwritten_is_refused(detector, tmp_path):
    def refusal(model, out=tmp_path / "bundle"):
        return dicomnode("import-model", model, "--out", out, expect=2).stderr

    assert "holds no model" in refusal(tmp_path)
    assert "does not exist" in refusal(tmp_path / "gone")
    model = write_described(tmp_path / "models/first", DETECTOR, **DESCRIPTION)
    write_described(tmp_path / "models/second", DETECTOR, **DESCRIPTION)
    assert "holds several models" in refusal(tmp_path / "models")
    assert "is not empty" in refusal(model, detector)
    assert json.loads((detector / MANIFEST_NAME).read_text())["pipeline"] == "prostate"
    model.with_suffix(".toml").unlink()
    assert "needs a description" in refusal(model)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["T2W", "CT", "HBV"], "t2 adc high_b"),
        (["T2", "ADC"], "t2 adc"),
        (["DWI_b1400", "t2_tse_tra", "DWI_ADC"], "high_b t2 adc"),
        (["MRI"], "t2"),
        ([""], "t2"),
        (["CT"], None),
        (["T1"], None),
        (["T2", "DWI b50"], None),
        (["T2", "T2 sagittal"], None),
        (["T2", "DCE"], None),
        (["", ""], None),
    ],
)
def test_channels_are_told_by_their_names_or_asked_for(names, expected):
    if expected:
        assert list(channels_of(names, ImportOptions())) == expected.split()
    else:
        with pytest.raises(UsageError, match="--channels"):
            channels_of(names, ImportOptions())


@pytest.mark.parametrize(
    ("names", "channels", "expected"),
    [
        (["PZ", "TZ"], "t2", "peripheral transition"),
        (["central gland", "peripheral zone"], "t2", "transition peripheral"),
        (["prostate_non-PZ", "prostate_PZ", "Seminal vesicles"], "t2", "transition peripheral background"),
        (["prostate cancer"], "t2", "lesion"),
        (["csPCa"], "t2 adc", "lesion"),
        (["Whole Gland"], "t2 adc high_b", "gland"),
        ([""], "t2 adc high_b", "lesion"),
        (["foreground"], "t2", "gland"),
        ([""], "t2 adc", None),
        (["", ""], "t2", None),
        (["PZ", "liver"], "t2", None),
    ],
)
def test_classes_are_told_by_their_names_or_asked_for(names, channels, expected):
    channels = [Channel(name) for name in channels.split()]
    if expected:
        assert list(labels_of(names, channels, ImportOptions())) == expected.split()
    else:
        with pytest.raises(UsageError, match="--labels"):
            labels_of(names, channels, ImportOptions())


def test_a_model_of_both_kinds_needs_a_choice_and_one_of_neither_is_refused():
    both = [Label.GLAND, Label.LESION]
    assert role_of(both, ImportOptions(role=Role.LESIONS)) is Role.LESIONS
    with pytest.raises(UsageError, match="--as gland or --as lesions"):
        role_of(both, ImportOptions())
    with pytest.raises(UsageError, match="no class for lesions"):
        role_of([Label.GLAND], ImportOptions(role=Role.LESIONS))


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("write", "read"),
    [(lambda content, path: path.write_bytes(pickle.dumps(content)), read_pickle), (torch.save, read_checkpoint)],
)
def test_a_pickle_runs_code_only_if_it_is_trusted(tmp_path, write, read):
    path = tmp_path / "model"
    write({"spacing": np.array([3.0, 0.5]), "loss": np.float32(0.5)}, path)
    assert read(path, trusted=False)["spacing"].tolist() == [3, 0.5]
    write({"other": MakesAFile(tmp_path / "made")}, path)
    with pytest.raises(NodeError, match="--trust-pickles"):
        read(path, trusted=False)
    assert not (tmp_path / "made").exists()
    read(path, trusted=True)
    assert (tmp_path / "made").exists()

    path.write_bytes(path.read_bytes()[:20])
    with pytest.raises(NodeError, match="damaged"):
        read(path, trusted=True)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    with pytest.raises(NodeError, match="git lfs pull"):
        read(path, trusted=False)


def test_files_from_the_years_of_numpy_1_need_no_trust(tmp_path):
    content = {"loss": [np.float64(0.5)], "patch": np.array([16, 320]), "masked": np.bool_(True)}
    torch.save(content, tmp_path / "checkpoint", _use_new_zipfile_serialization=False)
    (tmp_path / "plans").write_bytes(pickle.dumps(content, protocol=3))
    for path, read in ((tmp_path / "checkpoint", read_checkpoint), (tmp_path / "plans", read_pickle)):
        assert b"numpy._core" in path.read_bytes()
        path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))
        found = read(path, trusted=False)
        assert (found["loss"], found["patch"].tolist(), found["masked"]) == ([0.5], [16, 320], True)
