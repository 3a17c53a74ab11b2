"""The real studies in other forms, moved, spoiled and resized."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from dicomnode.imaging.files import read_studies
from dicomnode.imaging.volume import Volume
from dicomnode.processing.processor import ProcessingRequest
from dicomnode_prostate.analysis.motion import aligned
from dicomnode_prostate.selection.exam import in_adc_units, read_diffusion, read_t2
from dicomnode_prostate.selection.series import choose
from tests.support import needs
from tests.support.rewrites import ENCODINGS, HEADERS, lacking
from tests.support.studies import changed, objects_of, read_folder, segment_points, series, study_of, without


def found(processor, datasets):
    study = study_of(datasets)
    return processor.find(study, processor.pipeline.choose(study), ProcessingRequest())


class Original:
    def __init__(self, name, processor):
        self.folder = needs.real_data() / "studies" / name
        (study,) = read_studies(self.folder).studies
        self.choice = processor.pipeline.choose(study)
        self.findings = processor.find(study, self.choice, ProcessingRequest())
        self.t2, self.diffusion = read_t2(self.choice), read_diffusion(self.choice)
        self.anatomy = processor.analyser.outline(self.t2)

    def chosen(self):
        return [instance.read() for instance in self.choice.instances]


original = cache(Original)


def assert_same_lesions(findings, expected):
    assert findings.status == "analysed", findings.reason
    assert findings.gland.volume_ml == pytest.approx(expected.gland.volume_ml, rel=0.02)
    assert len(findings.lesions) == len(expected.lesions)
    for lesion in expected.lesions:
        twin = min(
            findings.lesions, key=lambda one: np.linalg.norm(np.subtract(one.centroid_lps_mm, lesion.centroid_lps_mm))
        )
        assert twin.centroid_lps_mm == pytest.approx(lesion.centroid_lps_mm, abs=1)
        assert (twin.category, twin.probability) == (lesion.category, pytest.approx(lesion.probability, abs=0.02))


@pytest.mark.parametrize("form", HEADERS)
@pytest.mark.parametrize("name", needs.STUDY_NAMES)
def test_other_headers_give_the_same_lesions(processor, name, form):
    plain = original(name, processor)
    assert_same_lesions(found(processor, HEADERS[form](read_folder(plain.folder))), plain.findings)


@pytest.mark.parametrize("form", ENCODINGS)
@pytest.mark.parametrize("name", needs.STUDY_NAMES)
def test_other_encodings_give_the_very_same_volumes(processor, name, form):
    """The analysis is a function of these, so its findings are the same too."""
    plain = original(name, processor)
    choice = processor.pipeline.choose(study_of(ENCODINGS[form](plain.chosen())))
    diffusion = read_diffusion(choice)
    assert diffusion.b_value == plain.diffusion.b_value
    for ours, theirs in (
        (read_t2(choice), plain.t2),
        (diffusion.adc, plain.diffusion.adc),
        (diffusion.weighted, plain.diffusion.weighted),
    ):
        assert np.array_equal(ours.voxels, theirs.voxels)
        assert np.array_equal(ours.grid.to_lps(np.eye(3)), theirs.grid.to_lps(np.eye(3)))


@pytest.mark.parametrize("kind", ["adc", "high_b"])
@pytest.mark.parametrize("name", needs.STUDY_NAMES)
def test_a_missing_image_is_derived_and_the_report_says_so(processor, name, kind):
    plain = original(name, processor)
    findings = found(processor, lacking(kind, read_folder(plain.folder)))
    assert (findings.status, getattr(findings.series, kind)) == ("analysed", None)
    assert ("fitted" if kind == "adc" else "computed") in findings.notes[0]
    if name in ("ProstateX-0000", "ProstateX-0002"):
        assert findings.lesions[0].centroid_lps_mm == pytest.approx(plain.findings.lesions[0].centroid_lps_mm, abs=3)


def shifted(diffusion, by_mm):
    def moved(image):
        return Volume(image.voxels, replace(image.grid, origin_lps_mm=image.grid.origin_lps_mm + by_mm))

    return replace(diffusion, adc=moved(diffusion.adc), weighted=moved(diffusion.weighted), notes=())


@pytest.mark.parametrize("name", needs.STUDY_NAMES)
def test_a_known_shift_is_undone_and_an_aligned_study_is_left_alone(processor, name):
    plain, rng = original(name, processor), np.random.default_rng(1)
    settled = aligned(plain.t2, plain.diffusion, plain.anatomy.gland)
    assert aligned(plain.t2, settled, plain.anatomy.gland) is settled
    for size_mm in (3, 5, 8, 8, 8):
        direction = rng.normal(size=3)
        corrected = aligned(
            plain.t2, shifted(settled, size_mm * direction / np.linalg.norm(direction)), plain.anatomy.gland
        )
        assert np.linalg.norm(corrected.adc.grid.origin_lps_mm - settled.adc.grid.origin_lps_mm) <= 1.5


@pytest.mark.parametrize("spoil", ["void", "noise"])
@pytest.mark.parametrize("name", needs.STUDY_NAMES)
def test_a_spoiled_sextant_is_not_assessable(processor, name, spoil):
    plain, rng = original(name, processor), np.random.default_rng(0)
    diffusion, gland = aligned(plain.t2, plain.diffusion, plain.anatomy.gland), plain.anatomy.gland
    inside = gland.grid.to_lps(np.argwhere(gland.voxels))
    half_mm = np.ptp(inside, axis=0) / 2
    # Gas behind the left mid gland, as large as the sextant.
    centre = inside.mean(axis=0) + half_mm[0] * np.array([0.5, 0.3, 0])

    def spoiled(image, noise_level):
        points = image.grid.to_lps(np.moveaxis(np.indices(image.grid.shape), 0, -1))
        within = np.linalg.norm(points - centre, axis=-1) < 0.7 * half_mm[0]
        noisy = np.abs(image.voxels + rng.normal(0, noise_level, within.shape))
        return image.with_voxels(np.where(within, 0 if spoil == "void" else noisy, image.voxels).astype(np.float32))

    signal = np.median(diffusion.weighted.resampled(gland.grid).voxels[gland.voxels])
    bad = replace(diffusion, adc=spoiled(diffusion.adc, 900), weighted=spoiled(diffusion.weighted, signal))
    findings = processor.analyser.find(plain.t2, processor.analyser.align(plain.t2, bad, plain.anatomy), plain.anatomy)
    assert findings.sextants["left_mid"].probability is None
    assert findings.sextants["right_mid"].probability is not None
    assert findings.category not in (1, 2)


@pytest.mark.parametrize(
    ("name", "target_ml"),
    [("ProstateX-0001", 10), ("ProstateX-0002", 10), ("ProstateX-0004", 300), ("ProstateX-0007", 300)],
)
def test_no_gland_from_10_to_300_ml_is_refused_for_its_size(processor, name, target_ml):
    plain = original(name, processor)
    scale, datasets = (target_ml / plain.findings.gland.volume_ml) ** (1 / 3), plain.chosen()
    for dataset in datasets:
        for keyword in ("PixelSpacing", "ImagePositionPatient"):
            setattr(dataset, keyword, [round(scale * value, 5) for value in dataset[keyword]])
    findings = found(processor, datasets)
    assert findings.status == "analysed", findings.reason
    assert findings.gland.volume_ml == pytest.approx(target_ml, rel=0.2)


@pytest.mark.parametrize(("target", "source"), [("adc", "high_b"), ("high_b", "adc")])
@pytest.mark.parametrize("name", ["ProstateX-0002", "ProstateX-0007"])
def test_swapped_sequences_are_never_analysed(processor, name, target, source):
    inputs = {
        key: [one.read() for one in stack.instances] for key, stack in original(name, processor).choice.inputs.items()
    }
    inputs[target] = [
        changed([one], PixelData=other.PixelData)[0] for one, other in zip(inputs[target], inputs[source], strict=True)
    ]
    findings = found(processor, [one for datasets in inputs.values() for one in datasets])
    assert (findings.status, findings.gland is None) == ("not_analysed", False)


def test_a_seg_of_enhanced_mr_names_the_frame_at_each_position(processor):
    plain = original("ProstateX-0002", processor)
    objects = HEADERS["Enhanced MR"](read_folder(plain.folder))
    t2 = next(one for one in objects if one.SeriesNumber == 4)
    seg = objects_of(processor.process(study_of(objects)))["seg"]
    assert [one.ReferencedSOPInstanceUID for one in seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence] == [
        t2.SOPInstanceUID
    ]
    for frame in seg.PerFrameFunctionalGroupsSequence:
        source = frame.DerivationImageSequence[0].SourceImageSequence[0]
        named = t2.PerFrameFunctionalGroupsSequence[source.ReferencedFrameNumber - 1]
        assert (source.ReferencedSOPClassUID, source.ReferencedSOPInstanceUID) == (t2.SOPClassUID, t2.SOPInstanceUID)
        assert (
            frame.PlanePositionSequence[0].ImagePositionPatient == named.PlanePositionSequence[0].ImagePositionPatient
        )
    assert segment_points(seg, "Lesion 1").mean(axis=0) == pytest.approx(
        plain.findings.lesions[0].centroid_lps_mm, abs=0.1
    )


def test_a_real_ge_adc_map_that_only_its_name_gives_away_keeps_its_unit(data):
    (study,) = read_studies(data / "vendor-diffusion" / "ge-prostate-adc" / "ADC").studies
    inputs = choose(study).inputs
    assert list(inputs) == ["adc"]
    volume = inputs["adc"].read_volume()
    assert np.median(in_adc_units(volume).voxels[volume.voxels > 0]) == np.median(volume.voxels[volume.voxels > 0])


def test_a_t2_of_1_mm_slices_gives_the_same_gland_and_cancer(processor):
    plain = original("ProstateX-0002", processor)
    datasets, step = plain.chosen(), plain.t2.grid.steps_lps_mm[0] / 3
    thin = []
    for dataset in series(datasets, 4):
        for offset in (-1, 0, 1):
            position = (dataset.ImagePositionPatient + offset * step).round(5).tolist()
            thin += changed([dataset], ImagePositionPatient=position, SOPInstanceUID=f"1.2.{len(thin) + 1}")
    findings = found(processor, without(datasets, 4) + thin)
    assert findings.gland.volume_ml == pytest.approx(plain.findings.gland.volume_ml, rel=0.05)
    assert findings.lesions[0].centroid_lps_mm == pytest.approx(plain.findings.lesions[0].centroid_lps_mm, abs=2)
