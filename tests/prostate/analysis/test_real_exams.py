"""Real studies, moved, spoiled, scaled and made to look like another scanner's."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dicomnode.errors import UnusableImagesError
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.grid import Grid
from dicomnode.imaging.volume import Volume
from dicomnode_models.data.labelled import read_labels
from dicomnode_models.evaluation.robustness import ALTERATIONS, with_adc_scaled, with_coil_gradient, with_noise_floor
from dicomnode_prostate.analysis.analyser import ProstateAnalyser
from dicomnode_prostate.analysis.detection import SearchedExam
from dicomnode_prostate.analysis.motion import DOUBTFUL_MATCH, align
from dicomnode_prostate.analysis.quality import assess
from dicomnode_prostate.selection.exam import read_diffusion, read_t2
from tests.support import in_process, release
from tests.support.analyses import ball
from tests.support.needs import STUDY_NAMES

BASELINE = Path(__file__).parents[1] / "baseline"


@pytest.fixture(scope="module")
def exam(processor, data):
    @cache
    def read(name):
        choice = processor.pipeline.choose(read_studies(data / "studies" / name).studies[0])
        t2 = read_t2(choice)
        outline = processor.analyser.outline(t2)
        as_read = read_diffusion(choice)
        diffusion = align(t2, as_read, outline.anatomy.gland).diffusion
        gland = outline.anatomy.gland
        return SimpleNamespace(t2=t2, outline=outline, gland=gland, diffusion=diffusion, as_read=as_read)

    return read


def shifted(diffusion, by_mm):
    def moved(image):
        return Volume(image.voxels, replace(image.grid, origin_lps_mm=image.grid.origin_lps_mm + by_mm))

    return replace(diffusion, adc=moved(diffusion.adc), weighted=moved(diffusion.weighted))


def best_candidate(processor, plain, diffusion):
    return processor.analyser.detect(SearchedExam.whole(plain.t2, diffusion, plain.outline.anatomy)).candidates[0]


def test_the_eight_studies_give_their_pinned_findings(data):
    assert len(list(BASELINE.glob("*.json"))) == len(STUDY_NAMES)
    in_process.dicomnode("replay", data / "studies", "--baseline", BASELINE, "--device", "cpu")


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_a_known_shift_is_undone_and_an_aligned_study_is_left_alone(exam, name):
    plain, rng = exam(name), np.random.default_rng(1)
    again = align(plain.t2, plain.diffusion, plain.gland)
    assert (again.diffusion is plain.diffusion, again.warnings) == (True, ())
    for size_mm in (3, 5, 8, 8, 8):
        direction = rng.normal(size=3)
        moved = shifted(plain.diffusion, size_mm * direction / np.linalg.norm(direction))
        corrected = align(plain.t2, moved, plain.gland).diffusion
        assert np.linalg.norm(corrected.adc.grid.origin_lps_mm - plain.diffusion.adc.grid.origin_lps_mm) <= 1.5


def test_a_large_correction_is_said_in_words_with_the_right_side(processor, exam):
    plain = exam("ProstateX-0002")
    findings = processor.analyser.examine(plain.t2, shifted(plain.diffusion, (7, 0, 0)), plain.outline).findings
    (warning,) = findings.warnings
    assert "7 mm to the patient's right" in warning
    assert warning in processor.pipeline.describe(findings)[:2]


def test_diffusion_that_fits_the_t2_nowhere_is_called_doubtful(exam):
    plain, other = exam("ProstateX-0002"), exam("ProstateX-0001")
    strange = shifted(other.diffusion, plain.gland.grid.centre_lps_mm - other.gland.grid.centre_lps_mm)
    assert DOUBTFUL_MATCH in align(plain.t2, strange, plain.gland).warnings


@pytest.mark.parametrize("spoil", ["void", "noise"])
@pytest.mark.parametrize("name", STUDY_NAMES)
def test_a_spoiled_sextant_is_not_assessable(processor, exam, name, spoil):
    plain, rng = exam(name), np.random.default_rng(0)
    diffusion, gland = plain.diffusion, plain.gland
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
    findings = processor.analyser.examine(plain.t2, bad, plain.outline).findings
    assert findings.sextants["left_mid"].probability is None
    assert findings.sextants["right_mid"].probability is not None
    assert findings.category not in (1, 2)


def test_a_gland_that_drowns_in_the_noise_floor_is_never_cleared(exam):
    plain = exam("ProstateX-0009")
    assert not assess(plain.outline.anatomy, plain.t2.grid, with_noise_floor(plain.diffusion, plain.gland)).unassessable
    with pytest.raises(UnusableImagesError, match="hardly above the noise"):
        assess(plain.outline.anatomy, plain.t2.grid, with_noise_floor(plain.diffusion, plain.gland, share=3))


@pytest.mark.parametrize("target_ml", [10, 300])
@pytest.mark.parametrize("name", STUDY_NAMES)
def test_no_gland_from_10_to_300_ml_is_refused_for_its_size(processor, exam, name, target_ml):
    plain = exam(name)
    scale = (target_ml / (plain.gland.voxels.sum() * plain.gland.grid.voxel_ml)) ** (1 / 3)

    def scaled(image):
        grid = image.grid
        return Volume(image.voxels, Grid(grid.shape, scale * grid.origin_lps_mm, scale * grid.steps_lps_mm))

    t2 = scaled(plain.t2)
    diffusion = replace(plain.as_read, adc=scaled(plain.as_read.adc), weighted=scaled(plain.as_read.weighted))
    findings = processor.analyser.examine(t2, diffusion, processor.analyser.outline(t2)).findings
    assert findings.gland.volume_ml == pytest.approx(target_ml, rel=0.25)


@pytest.mark.parametrize("name", ["ProstateX-0000", "ProstateX-0002"])
def test_a_cancer_stays_first_and_reported_on_another_scanner(processor, data, exam, name):
    plain = exam(name)
    cancer = read_labels(data / "exams" / name / "lesion.nii.gz", 5).resampled_labels(plain.gland.grid).voxels > 0
    altered = [alter(plain.diffusion, plain.gland) for alter in ALTERATIONS.values()]
    altered += [with_coil_gradient(plain.diffusion, plain.gland, towards) for towards in ((0, -1, 0), (1, 0, 0))]
    for diffusion in altered:
        best = best_candidate(processor, plain, diffusion)
        assert (best.mask & cancer).any()
        assert processor.analyser.plan.category(best.probability) >= 3


def with_large_cancer(plain, radius_mm):
    """The diffusion images, where a ball behind and to the left of the gland's centre has restricted diffusion."""
    gland = plain.gland
    inside = gland.grid.to_lps(np.argwhere(gland.voxels))
    centre = inside.mean(axis=0) + np.ptp(inside, axis=0) * (0.25, 0.2, 0)

    def painted(image, share):
        in_gland = gland.resampled_labels(image.grid).voxels
        cancer = share * (0.6 * np.median(image.voxels[in_gland]) + 0.4 * image.voxels)
        in_cancer = in_gland & ball(image.grid, centre, radius_mm)
        return image.with_voxels(np.where(in_cancer, cancer, image.voxels).astype(np.float32))

    diffusion = plain.diffusion
    return replace(diffusion, adc=painted(diffusion.adc, 0.55), weighted=painted(diffusion.weighted, 2.2))


@pytest.mark.parametrize("radius_mm", [12, 16, 20, 25, 30, 60])
@pytest.mark.parametrize("name", ["ProstateX-0007", "ProstateX-0009", "ProstateX-0218"])
def test_a_cancer_that_fills_much_of_the_gland_is_never_cleared(processor, exam, name, radius_mm):
    """Every image is read relative to the man's own gland, and such a cancer is most of that gland."""
    plain = exam(name)
    findings = processor.analyser.examine(plain.t2, with_large_cancer(plain, radius_mm), plain.outline).findings
    assert findings.category not in (1, 2)
    assert findings.sextants["left_mid"].category not in (1, 2)
    assert findings.lesions or any("as low as that of a cancer" in note for note in findings.notes)


@pytest.mark.parametrize("name", ["ProstateX-0009", "ProstateX-0218"])
def test_a_cancer_in_half_of_the_gland_is_reported_with_its_size(processor, exam, name):
    plain = exam(name)
    findings = processor.analyser.examine(plain.t2, with_large_cancer(plain, 25), plain.outline).findings
    assert findings.lesions[0].size_mm > 30
    assert findings.lesions[0].sextants[0].side == "left"
    assert findings.sextants["left_mid"].probability == findings.lesions[0].probability


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_a_lower_adc_scale_alone_leaves_every_sextant_assessable(exam, name):
    plain = exam(name)
    assert assess(plain.outline.anatomy, plain.t2.grid, with_adc_scaled(plain.diffusion, 0.85)).restricted == []


def test_a_shift_of_half_a_slice_does_not_dim_a_cancer(processor, exam):
    plain = exam("ProstateX-0000")
    half_a_slice = plain.diffusion.adc.grid.steps_lps_mm[0] / 2
    still, moved = (best_candidate(processor, plain, shifted(plain.diffusion, by)) for by in (0, half_a_slice))
    assert moved.probability == pytest.approx(still.probability, abs=0.05)


@pytest.mark.parametrize("name", ["ProstateX-0007", "ProstateX-0009"])
def test_a_man_whom_the_radiologist_scored_2_is_left_alone(processor, exam, name):
    plain = exam(name)
    assert processor.analyser.examine(plain.t2, plain.as_read, plain.outline).findings.category <= 2


def test_a_bundle_of_the_first_release_gives_the_lesion_that_it_gave_then(exam):
    analyser = ProstateAnalyser(release.source() / "models" / "bundle")
    plain = exam("ProstateX-0000")
    findings = analyser.examine(plain.t2, plain.as_read, analyser.outline(plain.t2)).findings
    (lesion,) = findings.lesions
    assert (findings.models, lesion.sextants, lesion.category) == ("226fc7d90eaf", ("right_mid",), 3)
    assert (lesion.probability, lesion.volume_ml) == pytest.approx((0.315, 0.754), abs=0.02)
