"""Real series from five vendors give the b-values and geometry that dcm2niix gives."""

import subprocess
from collections import Counter

import numpy as np
import pytest
import SimpleITK as sitk

from dicomnode.imaging.files import read_studies
from dicomnode.imaging.likeness import nominal_b_values
from dicomnode.imaging.volume import Volume
from tests.support import needs

EXPECTED_DIFFERENCES = {
    # The 16th is Philips's own trace image. dcm2niix sets it aside; here it joins the mean, which it equals.
    "philips-classic-vanderbilt/601_dti_ax_75949": "b-values {0.0: 1, 2000.0: 16}, not {0.0: 1, 2000.0: 15}",
    "philips-prostate-one-slice/MIP-PROSTATE-01-0022/801_SSh_DWI_FAST_75902": "it has a single slice",
}


def series_folders():
    root = needs.real_data() / "vendor-diffusion"
    folders = sorted({path.parent for path in root.rglob("*") if path.is_file()})
    return [
        folder for folder in folders if not any(path.is_dir() for path in folder.iterdir()) and folder.name != "seg"
    ]


@pytest.mark.slow
def test_every_vendor_series(tmp_path):
    folders, differences = series_folders(), {}
    for number, folder in enumerate(folders):
        (out := tmp_path / str(number)).mkdir()
        subprocess.run([needs.program("dcm2niix"), "-f", "series", "-o", out, folder], capture_output=True)
        stacks = [stack for study in read_studies(folder).studies for series in study.series for stack in series.stacks]
        if difference := compare(stacks, out):
            differences[str(folder).partition("vendor-diffusion/")[2]] = difference
    assert len(folders) >= 25
    assert differences == EXPECTED_DIFFERENCES


def compare(stacks, out):
    if not stacks:
        return "no stack"
    ours = Counter()
    for stack in stacks:
        ours[stack.b_value] += len(stack.received) // len(stack)
    b_values = [round(float(b)) for path in out.glob("*.bval") for b in path.read_text().split()]
    nominal = nominal_b_values(b_values)
    stated = Counter(nominal[b_value] for b_value in b_values)
    if stated and stated != ours:
        return f"b-values {dict(ours)}, not {dict(stated)}"
    image = sitk.ReadImage(min(out.glob("*.nii")))
    reference = Volume.from_sitk(
        image[:, :, :, int(np.argmin(b_values or [0]))] if image.GetDimension() == 4 else image
    )
    for stack in stacks:
        if stack.fault:
            return stack.fault
        grid = stack.grid.upright()
        other = reference.grid.upright()
        corners = np.vstack([np.zeros(3), np.diag(np.array(grid.shape) - 1)])
        if grid.shape != other.shape or grid.to_lps(corners) != pytest.approx(other.to_lps(corners), abs=0.05):
            return f"geometry {grid}, not {other}"
    # The voxels of the least weighted volume must lie in the same places.
    ours, theirs = stacks[0].read_volumes()[0].resampled_labels(reference.grid).voxels.ravel(), reference.voxels.ravel()
    return None if np.corrcoef(ours, theirs)[0, 1] > 0.999 else "other voxels"
