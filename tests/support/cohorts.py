"""Phantom exams, written in the layouts that `train` and `evaluate` read."""

import json
from functools import cache

import h5py
import numpy as np
import SimpleITK as sitk

from dicomnode_prostate.anatomy.sextants import SEXTANTS, SextantFrame
from dicomnode_prostate.phantom import GLAND_RADII_MM, LEFT_MID_PERIPHERAL
from tests.support.studies import as_new_study, phantom, study_of, write_study

IMAGES = ("t2", "adc", "high_b")
UCSF_IMAGES = {"t2": "T2", "adc": "ADC_regis", "high_b": "DWI_regis"}


@cache
def volumes(with_cancer):
    """Images, and masks in the project's own convention."""
    stacks = (one.stacks[0] for one in study_of(phantom() if with_cancer else phantom(lesion_lps_mm=None)).series)
    t2, adc, high_b = (stack.read_volume() for stack in stacks)
    points = t2.grid.to_lps(np.moveaxis(np.indices(t2.grid.shape), 0, -1))

    def ellipsoid(centre, radii):
        return (np.linalg.norm((points - centre) / radii, axis=-1) < 1).astype(np.uint8)

    gland = ellipsoid(0, GLAND_RADII_MM)
    masks = {
        "gland": gland,
        "zones": gland * (1 + ellipsoid((0, -5.5, 2), (18, 13, 18))),
        "lesion": 3 * ellipsoid(LEFT_MID_PERIPHERAL, (7, 5.5, 6)) * np.uint8(with_cancer),
    }
    return {"t2": t2, "adc": adc, "high_b": high_b} | {name: t2.with_voxels(mask) for name, mask in masks.items()}


def save(volume, path, relabel=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    relabelled = volume.with_voxels(np.array(relabel, np.uint8)[volume.voxels]) if relabel else volume
    sitk.WriteImage(relabelled.to_sitk(), path)


def exam_folders(root):
    for name, with_cancer in (("a", True), ("b", False)):
        for kind, volume in volumes(with_cancer).items():
            save(volume, root / name / f"{kind}.nii.gz")


def picai(root):
    labels = root / "picai_labels"
    for name, with_cancer in (("10000_1000000", True), ("10001_1000001", False)):
        found = volumes(with_cancer)
        for kind, suffix in (("t2", "t2w"), ("adc", "adc"), ("high_b", "hbv")):
            save(found[kind], root / "picai_public_images_fold0" / name[:5] / f"{name}_{suffix}.mha")
        save(found["lesion"], labels / "csPCa_lesion_delineations/human_expert/resampled" / f"{name}.nii.gz")
        save(found["gland"], labels / "anatomical_delineations/whole_gland/AI/Bosma22b" / f"{name}.nii.gz")
        save(found["zones"], labels / "anatomical_delineations/zonal_pz_tz/AI/HeviAI23" / f"{name}.nii.gz")
    (labels / "clinical_information").mkdir()
    rows = 'patient_id,study_id,lesion_PIRADS,case_ISUP\n10000,1000000,"5,N/A",3\n10001,1000001,2,0\n'
    (labels / "clinical_information" / "marksheet.csv").write_text(rows)


def prostate158(root):
    for name, with_cancer in (("020", True), ("021", False)):
        found, folder = volumes(with_cancer), root / "prostate158_train" / "train" / name
        for kind, stem in (("t2", "t2"), ("adc", "adc"), ("high_b", "dwi")):
            save(found[kind], folder / f"{stem}.nii.gz")
        save(found["zones"], folder / "t2_anatomy_reader1.nii.gz", relabel=[0, 2, 1])
        save(
            found["lesion"],
            folder / ("t2_tumor_reader1.nii.gz" if with_cancer else "empty.nii.gz"),
            relabel=[0, 1, 1, 1],
        )


def nnunet(root):
    for name, with_cancer in (("case_a", True), ("case_b", False)):
        found = volumes(with_cancer)
        for index, kind in enumerate(("adc", "t2", "high_b")):
            save(found[kind], root / "imagesTr" / f"{name}_{index:04d}.mha")
        labels = np.maximum(found["zones"].voxels, found["lesion"].voxels)
        save(found["t2"].with_voxels(labels), root / "labelsTr" / f"{name}.mha", relabel=[0, 2, 1, 3])
    description = {
        "channel_names": {"0": "ADC", "1": "T2W", "2": "HBV"},
        "labels": {"background": 0, "TZ": 1, "PZ": 2, "lesion": 3},
        "file_ending": ".mha",
    }
    (root / "dataset.json").write_text(json.dumps(description))


def decathlon(root):
    """All channels in one 4D file, and the description of nnU-Net version 1."""
    for name, with_cancer in (("prostate_00", True), ("prostate_01", False)):
        found = volumes(with_cancer)
        (root / "imagesTr").mkdir(parents=True, exist_ok=True)
        channels = sitk.JoinSeries([sitk.Cast(on_t2(found, kind).to_sitk(), sitk.sitkFloat32) for kind in IMAGES])
        sitk.WriteImage(channels, root / "imagesTr" / f"{name}.nii.gz")
        labels = np.maximum(found["zones"].voxels, found["lesion"].voxels)
        labels[0, 0, 0] = 4
        save(found["t2"].with_voxels(labels), root / "labelsTr" / f"{name}.nii.gz")
    description = {
        "modality": {"0": "T2", "1": "ADC", "2": "DWI"},
        "labels": {"0": "background", "1": "PZ", "2": "TZ", "3": "tumour", "4": "bladder"},
    }
    (root / "dataset.json").write_text(json.dumps(description))


def on_t2(found, kind):
    return found[kind].resampled(found["t2"].grid)


def ucsf(root, first_axis_to_left=True, last_axis_to_head=True):
    """The phantom's cancer is in his left mid gland. He also has a benign box, and grade group 1 at the right apex."""
    root.mkdir(parents=True, exist_ok=True)
    for accession, with_cancer in (("10040446", True), ("10040447", False)):
        found = volumes(with_cancer)
        grid = found["t2"].grid.upright()
        gland = found["gland"].resampled_labels(grid)
        points = grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1))

        def stored(voxels):
            return voxels.T[:: 1 if first_axis_to_left else -1, ::-1, :: 1 if last_axis_to_head else -1]

        def box(centre, points=points):
            return stored((np.abs(points - centre) <= (7, 6, 6)).all(axis=-1))

        names = [f"{side}_{level}" for side in ("right", "left") for level in ("apex", "midant", "base")]
        sextant_index = SextantFrame.of(gland).index_map(grid)
        sextants = [gland.voxels * (sextant_index == SEXTANTS.index(name.replace("ant", ""))) for name in names]
        sextant_grades = [1, 0, 0, 0, 2 * with_cancer, 0]
        lesion_grades = [3 * with_cancer, 0, np.nan, np.nan]
        arrays = {
            **{key: stored(found[kind].resampled(grid).voxels.astype(float)) for kind, key in UCSF_IMAGES.items()},
            "SSeg_predicted_wg_proc": stored(gland.voxels > 0),
            "Lesion1_mask": box(LEFT_MID_PERIPHERAL),
            "Lesion2_mask": box((-10, -6, 0)),
            "MRI_ISUP": lesion_grades,
            "Lesion_PIRADS": [4 + with_cancer, 3, np.nan, np.nan],
            "sextant_masks": np.stack([stored(mask) for mask in sextants]),
            "sextant_labels": np.array(names, "S")[:, None],
            "sextant_ISUP": sextant_grades,
            "US_target_sextant_ISUP": [np.nan] * 6,
            "affine_matrix": np.eye(4),
        }
        with h5py.File(root / f"{accession}.hdf5", "w") as file:
            file.update(arrays)
            file.attrs.update({f"{name}_ISUP": grade for name, grade in zip(names, sextant_grades, strict=True)})
            file.attrs.update({f"MRI{number}_ISUP": grade for number, grade in enumerate(lesion_grades, 1)})
            file.attrs.update(T2_pixelspacing=grid.spacing_mm[1:], z_spacing=grid.spacing_mm[0], Anon_MRN=77)
    rows = ["Anon_MRN,Anon_ACC,Manufacturer,Model", "77,10040446,GE MEDICAL SYSTEMS,MR750", "77,10040447,GE,HDxt"]
    (root / "scanner_info.csv").write_text("\n".join(rows))


def site(root):
    for name, datasets in (("a", phantom()), ("b", phantom(lesion_lps_mm=None))):
        write_study(as_new_study(datasets, PatientID=name, AccessionNumber=f"00{ord(name)}"), root / name)
    rows = [
        "accession,location,gleason,x,y,z,epe",
        "97,target,4+3,14,11,0,",
        "97,left mid,3+4,,,,yes",
        "97,right mid,benign,,,,no",
    ]
    rows += [f"98,{side} {level},benign,,,,no" for side in "LR" for level in ("apex", "mid", "base")]
    (root / "biopsies.csv").write_text("\n".join(rows))
