"""Fuzzes the parsing with atheris: python -m tests.fuzz_headers CORPUS -max_total_time=300

Seed CORPUS with small DICOM files. Only the errors of a damaged file may come out of reading, and none out of choosing.
"""

import contextlib
import io
import sys
import warnings
from dataclasses import replace
from functools import partial

import atheris

with atheris.instrument_imports(include=["dicomnode", "dicomnode_prostate"]):
    from dicomnode.errors import UnusableImagesError
    from dicomnode.imaging.digest import read_header_and_digest
    from dicomnode.imaging.instance import Instance
    from dicomnode.imaging.parsing import DamagedObjectError
    from dicomnode.imaging.study import Study
    from dicomnode.result_context import copied_digest
    from dicomnode_prostate.selection.series import choose


def stacked(instance):
    """Copies along the patient's long axis, so that one image reaches the code for whole series."""
    header = instance.header
    if header.plane is None:
        return [instance]
    x, y, z = header.plane.position_lps_mm
    planes = (replace(header.plane, position_lps_mm=(x, y, z + 3 * n)) for n in range(8))
    return [
        Instance(replace(header, sop_instance_uid=str(n), plane=plane), instance.open) for n, plane in enumerate(planes)
    ]


def try_one(content):
    try:
        instance = Instance.from_opener(partial(io.BytesIO, content))
        read_header_and_digest(io.BytesIO(content))
    except DamagedObjectError:
        return
    study = Study.of(stacked(instance))
    choose(study)
    copied_digest(instance)
    for stack in study.series[0].stacks[:1]:
        with contextlib.suppress(UnusableImagesError):
            stack.read_volumes()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    atheris.Setup(sys.argv, try_one)
    atheris.Fuzz()
