"""A tiny model of each real package, imported and served on a real study. benchmarks/outside_parity.py has more."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from dicomnode.bundle import Bundle
from dicomnode.errors import NodeError
from dicomnode.imaging.image_files import read_volume
from dicomnode.imaging.volume import Volume
from dicomnode.inference import Compute, load_networks
from dicomnode_models.importing.formats import find_model, read_model
from dicomnode_models.importing.source import ImportOptions
from dicomnode_prostate.analysis.analyser import ProstateAnalyser
from dicomnode_prostate.analysis.outside import predict
from dicomnode_prostate.analysis.outside_input import prepare_input
from dicomnode_prostate.outside_plan import Rescale
from dicomnode_prostate.plan import Plan
from tests.support import outside_models as packages
from tests.support.in_process import dicomnode
from tests.support.outside_models import Recipe, dice, real_package, transform

pytestmark = pytest.mark.slow

TRAINED = Recipe(spacing=(3.0, 3.0, 2.5), patch=(12, 40, 48), steps=80, orientation="LAS")
UNTRAINED = Recipe(spacing=(3.0, 4.0, 4.0), patch=(16, 32, 32), widths=(2, 4, 8), steps=0)


@pytest.fixture(scope="module")
def exam(data):
    """Its 19 slices of 4.5 mm are 28.5 slices of 3 mm, which tests the rounding."""
    return packages.read_exam(data / "studies" / "ProstateX-0004")


@pytest.fixture(scope="module")
def version_2(data, tmp_path_factory):
    real_package("nnunetv2")
    return packages.train_nnunet_2(data, TRAINED, tmp_path_factory.mktemp("nnunet"))


def labels_of_both(bundle, predictor, exam, recipe, folder, from_file=False):
    """The imported model's labels over the whole T2, and those of the package's own predictor."""
    plan = Bundle.open(bundle).read_plan(Plan)
    outside = plan.outside_gland or plan.outside_lesions
    paths = packages.write_images(*exam, recipe, folder / "study")
    t2 = read_volume(Path(paths[0])) if from_file else exam[0]
    prediction = predict(outside, load_networks(Bundle.open(bundle), outside.members, Compute("cpu")), t2, exam[1])
    classes = prediction.classes(tuple(slice(0, n) for n in prediction.grid.shape))
    theirs = Volume.from_sitk(predictor(paths))
    return np.maximum(classes, 1) - 1, theirs.resampled_labels(prediction.grid)


def assert_same_labels(ours, theirs, recipe):
    for value in range(1, len(recipe.class_names)):
        assert (theirs.voxels == value).sum() > 100
        assert dice(ours == value, theirs.voxels == value) > 0.99
        assert dice(ours[..., ::-1] == value, theirs.voxels == value) < 0.9


def test_nnunet_2_as_the_gland_model(version_2, data, exam, tmp_path):
    done = dicomnode("import-model", version_2.parents[1], "--out", tmp_path / "bundle", "--orientation", "las")
    assert "unpickles" in done.stderr
    predictor = packages.nnunet_2_predictor(version_2)
    assert_same_labels(*labels_of_both(tmp_path / "bundle", predictor, exam, TRAINED, tmp_path), TRAINED)

    t2, diffusion = packages.read_exam(data / "studies" / "ProstateX-0000")
    served = ProstateAnalyser(tmp_path / "bundle", Compute("cpu")).outline(t2).anatomy.zones
    theirs = Volume.from_sitk(predictor(packages.write_images(t2, diffusion, TRAINED, tmp_path / "study")))
    gland = served.voxels > 0
    assert gland.sum() * served.grid.voxel_ml > 15
    assert np.mean(theirs.resampled_labels(served.grid).voxels[gland] == served.voxels[gland]) > 0.97


def test_nnunet_1_in_the_layout_of_pi_cai(data, exam, tmp_path):
    real_package("nnunet")
    recipe = Recipe(**vars(UNTRAINED) | {"lesions": True, "folds": 2, "widths": (4, 8, 16), "spacing": (3.0, 6.0, 6.0)})
    model = packages.train_nnunet_1(data, recipe, tmp_path)
    dicomnode("import-model", tmp_path / "results", "--out", tmp_path / "bundle")
    assert_same_labels(
        *labels_of_both(tmp_path / "bundle", packages.nnunet_1_predictor(model), exam, recipe, tmp_path), recipe
    )

    def with_trainer(name):
        path = model / "fold_0/model_best.model.pkl"
        path.write_bytes(pickle.dumps(pickle.loads(path.read_bytes()) | {"name": name}))
        return read_model(find_model(model), ImportOptions()).plan

    plan = with_trainer("nnUNetTrainerV2_Loss_FL_and_CE_checkpoints")
    assert (plan.name, plan.members, plan.readout.lesion_threshold) == (
        "nnU-Net Task001_Tiny",
        ("fold_0", "fold_1"),
        None,
    )
    assert with_trainer("nnUNetTrainerV2_noMirroring").patches.mirror_axes == ()
    with pytest.raises(NodeError, match="does not use the standard network"):
        with_trainer("nnUNetTrainerV2_Mish")


def test_a_monai_bundle(data, exam, tmp_path):
    real_package("monai")
    recipe = Recipe(**vars(UNTRAINED) | {"spacing": (2.25, 3.7, 4.3)})
    model = packages.train_monai(data, recipe, tmp_path)
    assert "runs the Python expressions" in dicomnode("import-model", model, "--out", tmp_path / "bundle").stderr
    assert_same_labels(
        *labels_of_both(tmp_path / "bundle", packages.monai_predictor(model), exam, recipe, tmp_path, True), recipe
    )


@pytest.mark.parametrize(
    "transforms",
    [
        [transform("Spacingd", pixdim=[3.3, 4.1, -1]), transform("Orientationd", axcodes="IRA")],
        [transform("Orientationd", axcodes="RAS"), transform("Spacingd", pixdim=[0.5, 0.5, 0.5])],
        [transform("Spacingd", pixdim=[0.5, 0.5, 0.5])],
        [transform("ScaleIntensityRanged", a_min=300, a_max=700, b_min=-1, b_max=1, clip=True)],
        [transform("ScaleIntensityRangePercentilesd", lower=5, upper=95, b_min=0, b_max=2, clip=True)],
        [transform("NormalizeIntensityd", nonzero=True), transform("ScaleIntensityd", minv=-1, maxv=3)],
        [
            transform("NormalizeIntensityd", subtrahend=300, divisor=50),
            transform("CropForegroundd", source_key="image"),
        ],
    ],
    ids=lambda transforms: "-".join(part["_target_"] for part in transforms),
)
def test_monai_transforms_give_the_same_input(exam, tmp_path, transforms):
    bundles = real_package("monai.bundle")
    t2 = exam[0].cropped((slice(4, 12), slice(150, 250), slice(140, 260)))
    t2 = t2.with_voxels(t2.voxels * (np.arange(120) > 9))
    configuration = packages.monai_configuration(UNTRAINED)
    configuration["preprocessing"]["transforms"][2:] = transforms
    model = packages.write_monai_bundle(tmp_path / "model", UNTRAINED, configuration)
    paths = packages.write_images(t2, None, UNTRAINED, tmp_path / "t2")
    ours = prepare_input(read_model(find_model(model), ImportOptions()).plan, read_volume(Path(paths[0])), None).images
    preprocess = bundles.ConfigParser(configuration).get_parsed_content("preprocessing")
    theirs = preprocess({"image": paths})["image"].numpy()
    np.testing.assert_allclose(ours, theirs, atol=1e-3 * theirs.std())


def test_a_monai_transform_without_an_exact_translation_is_refused(tmp_path):
    real_package("monai")
    configuration = packages.monai_configuration(UNTRAINED)
    configuration["preprocessing"]["transforms"].append(transform("HistogramNormalized"))
    model = packages.write_monai_bundle(tmp_path / "model", UNTRAINED, configuration)
    assert "uses HistogramNormalized" in dicomnode("import-model", model, "--out", tmp_path / "out", expect=1).stderr


def test_a_monai_bundle_without_metadata_needs_only_the_names_of_its_classes(tmp_path):
    real_package("monai")
    model = packages.write_monai_bundle(tmp_path, UNTRAINED, packages.monai_configuration(UNTRAINED))
    (model / "configs/metadata.json").unlink()
    plan = read_model(find_model(model), ImportOptions(labels=("TZ", "PZ"))).plan
    assert (plan.channels, plan.labels) == (("t2",), ("background", "transition", "peripheral"))


def changed_plans(version_2, folder, change):
    shutil.copytree(version_2, folder, dirs_exist_ok=True)
    plans = json.loads((folder / "plans.json").read_text())
    change(plans, plans["configurations"]["3d_fullres"])
    (folder / "plans.json").write_text(json.dumps(plans))
    return folder


def test_old_inherited_and_transposed_plans_are_read(version_2, tmp_path):
    def change(plans, configuration):
        strides = configuration.pop("architecture")["arch_kwargs"]["strides"]
        old = configuration | {"UNet_class_name": "PlainConvUNet", "pool_op_kernel_sizes": strides}
        plans["configurations"] = {"old": old | {"patch_size": [1, 1, 1]}, "3d_fullres": {"inherits_from": "old"}}
        plans["configurations"]["3d_fullres"]["patch_size"] = configuration["patch_size"]
        plans |= {"transpose_forward": [2, 0, 1], "image_reader_writer": "NibabelIOWithReorient"}

    usual = read_model(find_model(version_2), ImportOptions())
    old = read_model(find_model(changed_plans(version_2, tmp_path, change)), ImportOptions())
    assert old.export("fold_0") == usual.export("fold_0")
    assert (usual.plan.axes, old.plan.axes) == ("SPL", "RSA")


def test_the_adc_is_put_into_the_unit_of_the_training_set(version_2, tmp_path):
    def change(plans, configuration):
        plans["foreground_intensity_properties_per_channel"]["0"]["mean"] = 0.0011

    model = find_model(changed_plans(version_2, tmp_path, change))
    assert Rescale(channels=(0,), divide=1e6) in read_model(model, ImportOptions(channels=("adc",))).plan.steps


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"previous_stage": "3d_lowres"}, "second stage of a cascade"),
        ({"normalization_schemes": ["OurOwn"]}, "normalization_schemes.0"),
        ({"inherits_from": "3d_fullres"}, "inherits from itself"),
        ({"architecture": {"network_class_name": "a.Primus", "arch_kwargs": {"strides": []}}}, "uses Primus"),
    ],
)
def test_plans_that_cannot_be_followed_are_refused(version_2, tmp_path, changes, message):
    model = changed_plans(version_2, tmp_path / "model", lambda plans, configuration: configuration.update(changes))
    assert message in dicomnode("import-model", model, "--out", tmp_path / "out", expect=1).stderr
