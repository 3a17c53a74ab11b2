"""An exam in image files gives the diffusion that its DICOM study gives."""

from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk

from dicomnode.errors import NodeError, UnusableImagesError
from dicomnode.imaging.files import read_studies
from dicomnode.imaging.image_files import read_exam, write_volume
from dicomnode.processing.processor import ProcessingRequest
from dicomnode_prostate.selection.exam import diffusion_of_files, read_diffusion
from dicomnode_prostate.selection.series import choose
from tests.support import needs
from tests.support.studies import small_phantom, study_of


def volumes_of(choice):
    return {name: stack.read_volume() for name, stack in choice.inputs.items()}


@cache
def small_volumes():
    return volumes_of(choose(study_of(small_phantom())))


def written(volumes, folder):
    paths = {name: folder / f"7_{name}.nii.gz" for name in volumes}
    for name, path in paths.items():
        write_volume(volumes[name], path)
    return paths


@pytest.fixture
def paths(tmp_path):
    return written(small_volumes(), tmp_path)


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".bval", b"1600\n"),
        (".bval", b"\xef\xbb\xbf 1.6e+03 \r\n\r\n"),
        (".bval", "1600\r\n".encode("utf-16")),
        (".bval", b"1600,0"),
        (".bval", b"1595"),
        (".BVAL", b"b = 1600 s/mm\xb2"),
        (".json", b'{"EchoTime": 0.063, "DiffusionBValue": 1600}'),
        (".json", b'\xef\xbb\xbf{"b_value": "1600"}'),
        (".json", b'{"bvals": [1600, 1600, 1600]}'),
    ],
)
def test_a_sidecar_gives_the_b_value_however_it_was_saved(paths, suffix, content):
    paths["high_b"].with_name(f"7_high_b{suffix}").write_bytes(content)
    diffusion = diffusion_of_files(read_exam(paths))
    assert (diffusion.b_value, diffusion.notes) == (1600, ())


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        (".bval", b"high", "the .bval file beside the diffusion image cannot be read as b-values"),
        (".bval", b"50 400 800", "has 3 b-values, and the image has 1"),
        (".bval", b"1.4", "500 to 4000 s/mm2 is needed"),
        (".bval", b"1400 " * 300_000, "cannot be read"),
        (".json", b'{"DiffusionBValue": 1400', "the .json file"),
        (".json", b"[" * 100_000, "the .json file"),
    ],
    ids=["word", "count", "unit", "size", "cut", "nested"],
)
def test_a_sidecar_that_makes_no_sense_is_named_and_not_replaced_by_a_guess(paths, suffix, content, cause):
    paths["high_b"].with_name(f"7_high_b{suffix}").write_bytes(content)
    with pytest.raises(UnusableImagesError, match=cause):
        diffusion_of_files(read_exam(paths))
    assert diffusion_of_files(read_exam(paths, b_value=2000)).b_value == 2000


@pytest.mark.parametrize(("suffix", "content"), [(".json", '{"EchoTime": 0.063}'), (".bval", "0\n"), (".bval", "")])
def test_where_neither_files_nor_images_tell_the_b_value_the_note_says_what_was_assumed(paths, suffix, content):
    paths["high_b"].with_name(f"7_high_b{suffix}").write_text(content)
    unrelated = np.random.default_rng(0).uniform(50, 60, small_volumes()["high_b"].grid.shape)
    write_volume(small_volumes()["high_b"].with_voxels(unrelated), paths["high_b"])
    diffusion = diffusion_of_files(read_exam(paths))
    assert diffusion.b_value == 1400
    assert "1400 was assumed" in diffusion.notes[0]


def test_of_a_whole_diffusion_series_the_directions_nearest_to_1400_are_taken(paths):
    high_b = small_volumes()["high_b"]
    images = [high_b.with_voxels(high_b.voxels * gain).to_sitk() for gain in (9, 2, 0.1, 0.5)]
    sitk.WriteImage(sitk.JoinSeries(images), paths["high_b"])
    with pytest.raises(NodeError, match=r"4 dimensions.*\.bval"):
        read_exam(paths)
    paths["high_b"].with_name("7_high_b.bval").write_text("0 1495 2000 1505\n")
    diffusion = diffusion_of_files(read_exam(paths))
    assert diffusion.b_value == 1500
    np.testing.assert_allclose(diffusion.weighted.voxels, high_b.voxels, atol=0.01)
    assert diffusion.weighted.grid.to_lps(np.eye(3)) == pytest.approx(high_b.grid.to_lps(np.eye(3)), abs=1e-3)


def real_choice(name):
    return choose(read_studies(needs.real_data() / "studies" / name).studies[0])


@pytest.mark.parametrize("name", needs.STUDY_NAMES)
def test_the_b_value_of_a_real_study_is_estimated_rightly(name):
    """The estimate's one constant was measured on these same studies."""
    choice = real_choice(name)
    diffusion = diffusion_of_files(volumes_of(choice))
    assert diffusion.b_value == read_diffusion(choice).b_value
    assert f"estimated from the images as {diffusion.b_value:.0f}" in diffusion.notes[0]


def test_a_real_study_gives_the_same_findings_as_image_files(processor, tmp_path):
    choice = real_choice("ProstateX-0000")
    expected = processor.find(choice)
    findings = processor.process_exam(written(volumes_of(choice), tmp_path), ProcessingRequest()).findings
    assert (findings.status, findings.category) == ("analysed", expected.category)
    assert findings.gland.volume_ml == pytest.approx(expected.gland.volume_ml, rel=0.005)
    assert len(findings.lesions) == len(expected.lesions) > 0
    for lesion, twin in zip(findings.lesions, expected.lesions, strict=True):
        assert lesion.probability == pytest.approx(twin.probability, abs=0.01)
        assert lesion.centroid_lps_mm == pytest.approx(twin.centroid_lps_mm, abs=0.3)
