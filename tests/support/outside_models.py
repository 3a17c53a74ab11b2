"""Tiny models, trained and run by the real nnU-Net and MONAI packages, for comparing with their imported copies."""

import contextlib
import importlib.util
import io
import json
import os
import pickle
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import SimpleITK as sitk
import torch

from dicomnode.imaging.files import read_studies
from dicomnode.pipeline import load_pipeline
from dicomnode_prostate.selection.exam import read_diffusion, read_t2
from tests.support import needs

TRAINING_STUDIES = ("ProstateX-0000", "ProstateX-0002")


@dataclass(frozen=True)
class Recipe:
    """Sizes are for slices, rows and columns. A patch of two sizes makes a 2D model."""

    lesions: bool = False
    spacing: tuple = (3.0, 2.0, 2.0)
    patch: tuple = (12, 48, 48)
    widths: tuple = (8, 16, 32)
    kernels: tuple = ((1, 3, 3), (3, 3, 3), (3, 3, 3))
    strides: tuple = ((1, 1, 1), (1, 2, 2), (2, 2, 2))
    steps: int = 60
    folds: int = 1
    mirroring: bool = False
    orientation: str = "LPS"
    masked: bool = False
    residual: bool = False
    regions: bool = False

    @property
    def channel_names(self):
        return ["T2W", "CT", "HBV"] if self.lesions else ["T2"]

    @property
    def class_names(self):
        return ["background", "lesion"] if self.lesions else ["background", "PZ", "TZ"]

    def per_axis(self, stages):
        return [list(stage[-len(self.patch) :]) for stage in stages]


@cache
def read_exam(study: Path):
    """The T2 and the diffusion, as the node reads them."""
    choice = load_pipeline("prostate", {}).choose(read_studies(study).studies[0])
    return read_t2(choice), read_diffusion(choice)


def write_images(t2, diffusion, recipe, stem: Path):
    """One file for each channel, on the T2's voxels. The lesion models get them as `picai_prep` writes them."""
    reference = sitk.DICOMOrient(sitk.Cast(t2.to_sitk(), sitk.sitkFloat32), recipe.orientation)
    images = [reference]
    if recipe.lesions:
        for volume in (diffusion.adc, diffusion.weighted):
            images.append(sitk.Resample(volume.to_sitk(), reference, sitk.Transform(), sitk.sitkBSpline))
    stem.parent.mkdir(parents=True, exist_ok=True)
    paths = [f"{stem}_{channel:04d}.nii" for channel in range(len(images))]
    for image, path in zip(images, paths, strict=True):
        sitk.WriteImage(image, path)
    return paths


def _write_training_set(data: Path, recipe, folder: Path):
    cases = []
    (folder / "labelsTr").mkdir(parents=True)
    for name in TRAINING_STUDIES:
        images = write_images(*read_exam(data / "studies" / name), recipe, folder / "imagesTr" / name)
        labels = sitk.ReadImage(data / "exams" / name / ("lesion.nii.gz" if recipe.lesions else "zones.nii.gz"))
        labels = sitk.Resample(labels, sitk.ReadImage(images[0]), sitk.Transform(), sitk.sitkNearestNeighbor)
        labels = sitk.Cast(labels > 0 if recipe.lesions else labels, sitk.sitkUInt8)
        sitk.WriteImage(labels, folder / "labelsTr" / f"{name}.nii")
        cases.append((images, str(folder / "labelsTr" / f"{name}.nii")))
    return cases


def _fingerprint(cases, deviation_key):
    """The shapes, spacings and foreground intensities that nnU-Net plans by. Its own tool starts many processes."""
    labels = [sitk.ReadImage(path) for _, path in cases]
    masks = [sitk.GetArrayFromImage(image) > 0 for image in labels]
    intensities = {}
    for channel in range(len(cases[0][0])):
        images = [sitk.GetArrayFromImage(sitk.ReadImage(paths[channel])) for paths, _ in cases]
        values = np.concatenate([image[mask] for image, mask in zip(images, masks, strict=True)]).astype(float)
        low, high = np.percentile(values, (0.5, 99.5))
        statistics = {"mean": values.mean(), deviation_key: values.std()}
        intensities[channel] = statistics | {"percentile_00_5": low, "percentile_99_5": high}
    return [mask.shape for mask in masks], [image.GetSpacing()[::-1] for image in labels], intensities


def _fit(network, samples, patch, recipe, seed):
    """`samples` are pairs of images and labels, as the package's own preprocessing gives them."""
    rng = np.random.default_rng(seed)
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    shape = np.array((1, *patch)[-3:])
    if not recipe.steps:
        _balance_classes(network)
    for step in range(recipe.steps):
        optimiser.param_groups[0]["lr"] = 1e-2 * min(1, 2 * (1 - step / recipe.steps))
        images, labels = samples[step % len(samples)]
        stacked = np.concatenate([images, np.maximum(labels, 0)]).astype(np.float32)
        stacked = np.pad(stacked, [(0, 0), *((0, size) for size in np.maximum(shape - labels.shape[1:], 0))])
        around = rng.choice(np.argwhere(labels[0] > 0)) if step % 3 else rng.integers(labels.shape[1:])
        start = np.clip(around - rng.integers(shape), 0, stacked.shape[1:] - shape)
        crop = stacked[:, *(slice(a, a + size) for a, size in zip(start, shape, strict=True))]
        crop = torch.from_numpy(crop.reshape(1, -1, *patch).copy())
        scores = network(crop[:, :-1])
        scores = scores[0] if isinstance(scores, list | tuple) else scores
        optimiser.zero_grad()
        _loss(scores, crop[:, -1].long(), recipe).backward()
        optimiser.step()


def _balance_classes(network):
    """Else one class of an untrained network wins everywhere, and any two results agree."""
    for weight in network.state_dict().values():
        if weight.ndim == 5 and weight[0, 0].numel() == 1 and weight.shape[1] > 1:
            weight -= weight.mean(dim=1, keepdim=True)


def _loss(scores, labels, recipe):
    if recipe.regions:
        targets = torch.stack([labels > 0, labels == 2], dim=1).float()
        return torch.nn.functional.binary_cross_entropy_with_logits(scores, targets, pos_weight=torch.tensor(2.0))
    weights = torch.tensor([1.0, 200.0] if recipe.lesions else [1.0, 4.0, 4.0])
    return torch.nn.functional.cross_entropy(scores, labels, weights)


@contextlib.contextmanager
def _quietly(**environment):
    with (
        mock.patch.dict(os.environ, environment),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        yield


def real_package(module):
    """A module of nnU-Net or MONAI."""
    if importlib.util.find_spec(module.partition(".")[0]) is None:
        needs.missing(f"the package {module.partition('.')[0]} (see docs/reference/development.md)")
    with _quietly():
        return importlib.import_module(module)


def train_nnunet_2(data, recipe, folder):
    places = {f"nnUNet_{name}": str(folder / name) for name in ("raw", "preprocessed", "results")}
    with _quietly(**places, nnUNet_compile="false"):
        from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer

        cases, plans, data_set = _plan_nnunet_2(data, recipe, folder)
        configuration = "2d" if len(recipe.patch) == 2 else "3d_fullres"
        for fold in range(recipe.folds):
            torch.manual_seed(fold)
            trainer = nnUNetTrainer(
                plans | {"continue_training": False}, configuration, fold, data_set, torch.device("cpu")
            )
            prepare = trainer.configuration_manager.preprocessor_class(verbose=False)
            managers = (trainer.plans_manager, trainer.configuration_manager, data_set)
            Path(trainer.preprocessed_dataset_folder).mkdir(exist_ok=True)
            np.savez(Path(trainer.preprocessed_dataset_folder) / "case.npz")
            if fold == 0:
                samples = [prepare.run_case(*case, *managers)[:2] for case in cases[: 2 * bool(recipe.steps)]]
            trainer.initialize()
            trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
            if not recipe.mirroring:
                trainer.inference_allowed_mirroring_axes = None
            _fit(trainer.network, samples, recipe.patch, recipe, fold)
            trainer._best_ema = np.float64(0.5)  # As after real training, the checkpoint then holds NumPy's types.
            trainer.save_checkpoint(str(Path(trainer.output_folder) / "checkpoint_final.pth"))
    model = Path(trainer.output_folder_base)
    (model / "plans.json").write_text(json.dumps(plans))
    (model / "dataset.json").write_text(json.dumps(data_set))
    return model


def _plan_nnunet_2(data, recipe, folder):
    from nnunetv2.experiment_planning.experiment_planners.default_experiment_planner import ExperimentPlanner

    name = "Dataset001_Tiny"
    cases = _write_training_set(data, recipe, folder / "raw" / name)
    data_set = {
        "channel_names": {str(channel): name for channel, name in enumerate(recipe.channel_names)},
        "labels": {name: value for value, name in enumerate(recipe.class_names)},
        "numTraining": len(cases),
        "file_ending": ".nii",
        "overwrite_image_reader_writer": "SimpleITKIO",
    }
    if recipe.regions:
        data_set |= {"labels": {"background": 0, "prostate": [1, 2], "TZ": 2}, "regions_class_order": [1, 2]}
    (folder / "raw" / name / "dataset.json").write_text(json.dumps(data_set))
    shapes, spacings, intensities = _fingerprint(cases, "std")
    fingerprint = {
        "shapes_after_crop": shapes,
        "spacings": spacings,
        "foreground_intensity_properties_per_channel": intensities,
        "median_relative_size_after_cropping": 0.5 if recipe.masked else 1.0,
    }
    (folder / "preprocessed" / name).mkdir(parents=True)
    (folder / "preprocessed" / name / "dataset_fingerprint.json").write_text(json.dumps(fingerprint))
    # Its estimate of GPU memory builds each full-sized network, and the sizes are replaced in any case.
    with mock.patch.object(ExperimentPlanner, "static_estimate_VRAM_usage", return_value=1e6):
        ExperimentPlanner(name).plan_experiment()
    plans = json.loads((folder / "preprocessed" / name / "nnUNetPlans.json").read_text())

    configuration = plans["configurations"]["2d" if len(recipe.patch) == 2 else "3d_fullres"]
    configuration |= {"patch_size": list(recipe.patch), "spacing": list(recipe.spacing[-len(recipe.patch) :])}
    stages = len(recipe.widths)
    arguments = configuration["architecture"]["arch_kwargs"]
    arguments |= {
        "n_stages": stages,
        "features_per_stage": list(recipe.widths),
        "kernel_sizes": recipe.per_axis(recipe.kernels),
        "strides": recipe.per_axis(recipe.strides),
        "n_conv_per_stage": [2] * stages,
        "n_conv_per_stage_decoder": [2] * (stages - 1),
    }
    if recipe.residual:
        arguments["n_blocks_per_stage"] = arguments.pop("n_conv_per_stage")
        network = "dynamic_network_architectures.architectures.unet.ResidualEncoderUNet"
        configuration["architecture"]["network_class_name"] = network
    return cases, plans, data_set


def nnunet_2_predictor(model):
    """A function from image files to nnU-Net's labels."""
    with _quietly():
        from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
        from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

        predictor = nnUNetPredictor(perform_everything_on_device=False, device=torch.device("cpu"), allow_tqdm=False)
        predictor.initialize_from_trained_model_folder(str(model), None)

    def predict(paths):
        with _quietly():
            labels = predictor.predict_single_npy_array(*SimpleITKIO().read_images(paths))
        image = sitk.GetImageFromArray(np.asarray(labels, np.uint8))
        image.CopyInformation(sitk.ReadImage(paths[0]))
        return image

    return predict


def train_nnunet_1(data, recipe, folder):
    """The layout is that of PI-CAI's baseline, with `model_best` alone."""
    with _quietly():
        from nnunet.training.network_training.nnUNetTrainerV2 import nnUNetTrainerV2

        cases, plans = _plan_nnunet_1(data, recipe, folder)
        model = folder / "results/nnUNet/3d_fullres/Task001_Tiny/nnUNetTrainerV2__nnUNetPlansv2.1"
        model.mkdir(parents=True)
        (model / "plans.pkl").write_bytes(pickle.dumps(plans))
        for fold in range(recipe.folds):
            trainer = nnUNetTrainerV2(str(model / "plans.pkl"), fold, str(model), str(folder), True, 0, False, False)
            torch.manual_seed(fold)
            trainer.initialize(training=False)
            if fold == 0:
                samples = [_preprocess_nnunet_1(trainer, *case) for case in cases]
            _fit(trainer.network, samples, recipe.patch, recipe, fold)
            trainer.all_tr_losses = [np.float32(0.5)]
            trainer.save_checkpoint(str(Path(trainer.output_folder) / "model_best.model"))
    return model


def _plan_nnunet_1(data, recipe, folder):
    from nnunet.experiment_planning.experiment_planner_baseline_3DUNet_v21 import ExperimentPlanner3D_v21

    cases = _write_training_set(data, recipe, folder / "raw")
    shapes, spacings, intensities = _fingerprint(cases, "sd")
    properties = {
        "all_sizes": shapes,
        "all_spacings": [np.array(spacing) for spacing in spacings],
        "all_classes": list(range(1, len(recipe.class_names))),
        "modalities": dict(enumerate(recipe.channel_names)),
        "intensityproperties": intensities if recipe.lesions else None,
        "size_reductions": {"case": 0.5 if recipe.masked else 1.0},
    }
    cropped = folder / "cropped"
    cropped.mkdir()
    (cropped / "dataset_properties.pkl").write_bytes(pickle.dumps(properties))
    np.savez(cropped / "case.npz")
    (cropped / "case.pkl").write_bytes(pickle.dumps({}))
    planner = ExperimentPlanner3D_v21(str(cropped), str(folder))
    planner.plan_experiment()
    plans = planner.plans
    stage = plans["plans_per_stage"][max(plans["plans_per_stage"])] | {
        "patch_size": np.array(recipe.patch),
        "current_spacing": np.array(recipe.spacing),
        "pool_op_kernel_sizes": recipe.per_axis(recipe.strides[1:]),
        "conv_kernel_sizes": recipe.per_axis(recipe.kernels),
    }
    return cases, plans | {"plans_per_stage": {0: stage}, "base_num_features": recipe.widths[0]}


def _preprocess_nnunet_1(trainer, images, labels):
    from nnunet.preprocessing.preprocessing import GenericPreprocessor

    settings = (trainer.use_mask_for_norm, trainer.transpose_forward, trainer.intensity_properties)
    preprocessor = GenericPreprocessor(trainer.normalization_schemes, *settings)
    return preprocessor.preprocess_test_case(images, trainer.plans["plans_per_stage"][0]["current_spacing"], labels)[:2]


def nnunet_1_predictor(model):
    def predict(paths):
        out = Path(paths[0]).with_name("predicted.nii.gz")
        # Version 1 was written before torch came to refuse NumPy's types in a checkpoint.
        with _quietly(TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"):
            from nnunet.inference.predict import predict_cases

            options = {"mixed_precision": False, "overwrite_existing": True, "checkpoint_name": "model_best"}
            predict_cases(str(model), [paths], [str(out)], None, False, 1, 1, **options)
        return sitk.ReadImage(out)

    return predict


def transform(name, keys="image", **arguments):
    return {"_target_": name, "keys": keys, **arguments}


def monai_configuration(recipe):
    """With the transforms, the network and the inferer of MONAI's `prostate_mri_anatomy`, at a small size."""
    network = {"spatial_dims": 3, "in_channels": len(recipe.channel_names), "out_channels": len(recipe.class_names)}
    network |= {"channels": list(recipe.widths), "strides": [2, 2], "num_res_units": 2, "norm": "batch"}
    preprocessing = [
        transform("LoadImaged"),
        transform("EnsureChannelFirstd"),
        transform("Orientationd", axcodes="RAS"),
        transform("Spacingd", pixdim=list(recipe.spacing[::-1]), mode="bilinear"),
        transform("ScaleIntensityd", minv=0, maxv=1),
        transform("NormalizeIntensityd"),
        transform("EnsureTyped"),
    ]
    postprocessing = [
        transform("AsDiscreted", "pred", argmax=True),
        transform("KeepLargestConnectedComponentd", "pred", applied_labels=[1, 2]),
    ]
    return {
        "imports": ["$import os"],
        "bundle_root": ".",
        "device": "$torch.device('cuda:0' if torch.cuda.is_available() else 'cpu')",
        "network_def": {"_target_": "UNet", **network},
        "network": "$@network_def.to(@device)",
        "preprocessing": {"_target_": "Compose", "transforms": preprocessing},
        "inferer": {"_target_": "SlidingWindowInferer", "roi_size": list(recipe.patch[::-1]), "overlap": 0.5},
        "postprocessing": {"_target_": "Compose", "transforms": postprocessing},
    }


def write_monai_bundle(folder, recipe, configuration):
    """Without its weights."""
    (folder / "configs").mkdir(parents=True)
    (folder / "models").mkdir()
    (folder / "configs/inference.json").write_text(json.dumps(configuration))
    formats = {}
    for key, names in (("inputs", recipe.channel_names), ("outputs", recipe.class_names)):
        formats[key] = {"image": {"num_channels": len(names), "channel_def": dict(enumerate(names))}}
    (folder / "configs/metadata.json").write_text(json.dumps({"version": "0.1", "network_data_format": formats}))
    return folder


def train_monai(data, recipe, folder, configuration=None):
    model = write_monai_bundle(folder / "tiny", recipe, configuration or monai_configuration(recipe))
    with _quietly():
        from monai.transforms import LoadImage, ResampleToMatch

        torch.manual_seed(0)
        parser = _monai_parser(model)
        samples = []
        for images, labels in _write_training_set(data, recipe, folder / "raw"):
            image = parser.get_parsed_content("preprocessing")({"image": images})["image"]
            labels = ResampleToMatch(mode="nearest")(LoadImage(ensure_channel_first=True)(labels), image)
            samples.append((image.numpy(), labels.numpy()))
        network = parser.get_parsed_content("network_def")
        _fit(network, samples, recipe.patch[::-1], recipe, 0)
    torch.save(network.state_dict(), model / "models/model.pt")
    return model


def _monai_parser(model):
    from monai.bundle import ConfigParser

    parser = ConfigParser()
    parser.read_config(model / "configs/inference.json")
    return parser


def monai_predictor(model):
    def predict(paths):
        with _quietly(), torch.no_grad():
            from monai.transforms import SaveImage

            parser = _monai_parser(model)
            network = parser.get_parsed_content("network_def").eval()
            network.load_state_dict(torch.load(model / "models/model.pt"))
            case = parser.get_parsed_content("preprocessing")({"image": paths})
            case["pred"] = parser.get_parsed_content("inferer")(case["image"][None], network)[0]
            labels = parser.get_parsed_content("postprocessing")(case)["pred"]
            out = Path(paths[0]).with_name("predicted")
            SaveImage(output_ext=".nii", output_dtype=np.uint8, print_log=False)(labels, filename=str(out))
        labels = sitk.ReadImage(f"{out}.nii")
        return sitk.Resample(labels, sitk.ReadImage(paths[0]), sitk.Transform(), sitk.sitkNearestNeighbor)

    return predict


def dice(first, second):
    """Two empty masks agree."""
    total = int(first.sum()) + int(second.sum())
    return 2 * int((first & second).sum()) / total if total else 1.0
