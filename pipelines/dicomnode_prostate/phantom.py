"""A drawn pelvis with one lesion, written as the three series of a prostate MRI. It is nobody's image."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage
from pydicom.valuerep import format_number_as_ds

from dicomnode.imaging.grid import Floats, Grid
from dicomnode.imaging.volume import Volume
from dicomnode.result_context import derived_uid

Point = tuple[float, float, float]

LEFT_MID_PERIPHERAL: Point = (14.0, 11.0, 0.0)
GLAND_RADII_MM: Point = (25.0, 19.5, 22.0)
_LESION_RADII_MM: Point = (7.0, 5.5, 6.0)
_B_VALUE = 1400


class _Tissue(NamedTuple):
    t2: float
    adc: float
    signal_at_b0: float
    mottle: float = 0.05


_FAT = _Tissue(600, 0, 0, 0.06)
_VEINS_AND_FAT = _Tissue(330, 0, 0, 0.45)
_MUSCLE = _Tissue(85, 1150, 140, 0.15)
_BONE_CORTEX = _Tissue(40, 0, 0)
_MARROW = _Tissue(330, 0, 0, 0.1)
_URINE = _Tissue(850, 2900, 900, 0.01)
_CAPSULE = _Tissue(120, 1400, 400)
_PERIPHERAL = _Tissue(500, 1750, 680, 0.12)
_TRANSITION = _Tissue(290, 1350, 450, 0.3)
_CANCER = _Tissue(170, 720, 520)


@dataclass(frozen=True)
class Phantom:
    """The places and sizes of a drawn pelvis. `datasets` gives its images."""

    lesion_lps_mm: Point | None = LEFT_MID_PERIPHERAL
    """Relative to the gland's centre."""
    centre_lps_mm: Point = (0.0, 0.0, 0.0)
    gland_scale: float = 1.0
    axes: tuple[Point, Point, Point] = ((0, 0, 1), (0, 1, 0), (1, 0, 0))
    """The directions in which slices, rows and columns advance."""

    def datasets(self) -> list[Dataset]:
        """The T2, ADC and high-b series, one data set for each slice."""
        t2_grid = self._grid(256, 0.625)
        diffusion_grid = self._grid(80, 2.0)
        rng = np.random.default_rng(0)
        t2, _, _ = self._draw(t2_grid)
        _, adc, signal = self._draw(diffusion_grid)
        high_b = signal * np.exp(-_B_VALUE * 1e-6 * adc)
        images = (
            (Volume(t2, t2_grid).smoothed((0, 0.5, 0.5)), 12, "t2_tse_tra", "ORIGINAL\\PRIMARY\\M"),
            (Volume(adc, diffusion_grid).smoothed((0, 1, 1)), 25, "diff_tra_ADC", "DERIVED\\PRIMARY\\DIFFUSION\\ADC"),
            (Volume(high_b, diffusion_grid).smoothed((0, 1, 1)), 3, "diff_tra", "DERIVED\\PRIMARY\\DIFFUSION\\TRACEW"),
        )
        datasets = []
        for number, (volume, noise, description, image_type) in enumerate(images, 1):
            pixels = np.abs(volume.voxels + rng.normal(0, noise, volume.grid.shape)).astype("<u2")
            for index, plane in enumerate(pixels):
                dataset = self._slice(number, volume.grid, index, plane)
                dataset.SeriesDescription = description
                dataset.ImageType = image_type
                datasets.append(dataset)
        return datasets

    def _grid(self, size: int, pixel_mm: float) -> Grid:
        shape = (22, size, size)
        steps = np.array(self.axes, float) * [[3.0], [pixel_mm], [pixel_mm]]
        return Grid(shape, self.centre_lps_mm - (np.array(shape) - 1) / 2 @ steps, steps)

    def _draw(self, grid: Grid) -> tuple[Floats, Floats, Floats]:
        points = (grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)) - self.centre_lps_mm).astype(np.float32)
        # Texture is a function of position, so every slicing of the phantom shows the same anatomy.
        waves = np.random.default_rng(1).normal(0, 0.55, (24, 3)).astype(np.float32)
        texture = np.sin(points @ waves.T + np.arange(24, dtype=np.float32) ** 2).sum(axis=-1) / 12**0.5
        x, y, z = np.moveaxis(points, -1, 0) / self.gland_scale
        sideways = np.abs(x)
        labels = np.zeros(grid.shape, int)
        tissues = [_FAT]

        def paint(tissue: _Tissue, centre: Point | Floats, radii: Point | Floats, across: Floats = x) -> None:
            distance = sum(((axis - c) / r) ** 2 for axis, c, r in zip((across, y, z), centre, radii, strict=True))
            labels[distance < 1] = len(tissues)
            tissues.append(tissue)

        paint(_MUSCLE, (48, 88, 0), (50, 28, 200), sideways)  # Gluteus
        paint(_MUSCLE, (50, -48, -20), (30, 20, 200), sideways)  # Adductors
        paint(_MUSCLE, (47, 6, 0), (11, 40, 200), sideways)  # Obturator internus
        paint(_VEINS_AND_FAT, (0, -1, 0), (31, 27, 34))
        paint(_MUSCLE, (21, 14, -30), (8, 32, 24), sideways)  # Levator ani
        for centre, radii in (((76, -4, 16), (21, 23, 26)), ((16, -43, -8), (15, 8, 26))):  # Hips and pubis
            paint(_BONE_CORTEX, centre, np.add(radii, 2), sideways)
            paint(_MARROW, centre, radii, sideways)
        paint(_MUSCLE, (0, 35, 0), (17, 14, 200))  # Rectum
        paint(_BONE_CORTEX, (0, 35, 10), (9, 6, 40))
        paint(_MUSCLE, (0, -12, 46), (36, 30, 26))  # Bladder
        paint(_URINE, (0, -12, 46), (32, 26, 22))
        paint(_MUSCLE, (0, 0, -28), (7, 7, 12))  # Urethral sphincter
        paint(_CAPSULE, (0, 0, 0), np.add(GLAND_RADII_MM, 1.0))
        paint(_PERIPHERAL, (0, 0, 0), np.subtract(GLAND_RADII_MM, 0.6))
        paint(_CAPSULE, (0, -5.5, 2), (18.5, 13.8, 18.5))
        paint(_TRANSITION, (0, -5.5, 2), (17.3, 12.6, 17.3))
        paint(_URINE, (0, -2, 0), (1.3, 1.6, 20))
        if self.lesion_lps_mm:
            scaled = (np.divide(point, self.gland_scale) for point in (self.lesion_lps_mm, _LESION_RADII_MM))
            paint(_CANCER, *scaled)
        t2, adc, signal, mottle = np.moveaxis(np.array(tissues, np.float32)[labels], -1, 0)
        return t2 * np.exp(mottle * texture), adc * (1 + 0.2 * mottle * texture), signal * (1 + 0.3 * mottle * texture)

    def _slice(self, series: int, grid: Grid, index: int, pixels: np.ndarray) -> Dataset:
        dataset = Dataset()
        key = repr(self)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.SOPClassUID = MRImageStorage
        dataset.Modality = "MR"
        dataset.StudyInstanceUID = derived_uid(key)
        dataset.FrameOfReferenceUID = derived_uid(key, "frame")
        dataset.SeriesInstanceUID = derived_uid(key, str(series))
        dataset.SOPInstanceUID = derived_uid(key, str(series), str(index))
        dataset.PatientName = "Phantom^Prostate"
        dataset.PatientID = "PHANTOM"
        dataset.PatientSex = "M"
        dataset.StudyDate = "20000101"
        dataset.StudyTime = "120000"
        dataset.StudyDescription = "Prostate phantom"
        dataset.BodyPartExamined = "PROSTATE"
        dataset.SeriesNumber = series
        dataset.InstanceNumber = index + 1
        is_t2 = series == 1
        dataset.ScanningSequence = "SE" if is_t2 else "EP"
        dataset.EchoTime = 104 if is_t2 else 63
        dataset.RepetitionTime = 5000 if is_t2 else 2700
        if series == 3:
            dataset.DiffusionBValue = _B_VALUE
        directions = grid.steps_lps_mm / grid.spacing_mm[:, None]
        for keyword, numbers in (
            ("ImageOrientationPatient", [*directions[2], *directions[1]]),
            ("ImagePositionPatient", grid.to_lps((index, 0, 0))),
            ("PixelSpacing", grid.spacing_mm[1:]),
        ):
            setattr(dataset, keyword, [format_number_as_ds(round(float(number), 8)) for number in numbers])
        dataset.SliceThickness = 3
        dataset.set_pixel_data(pixels, "MONOCHROME2", 12, generate_instance_uid=False)
        return dataset
