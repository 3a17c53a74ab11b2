"""Exports as people bring them, and input past each limit."""

import os
import resource
import struct
import subprocess
import tracemalloc
import zipfile
import zlib

import pytest
from pydicom.fileset import FileSet
from pydicom.uid import DeflatedExplicitVRLittleEndian

from dicomnode.errors import NodeError
from dicomnode.imaging import limits
from dicomnode.imaging.files import read_studies
from tests.support.processes import COMMAND
from tests.support.studies import changed, encoded, phantom, repeated, write_study

MEMORY_CAP = 1200 << 20
SLICE = phantom()[0]


def test_a_dicomdir_export_with_its_viewer_files(tmp_path):
    export = FileSet()
    for dataset in changed(phantom(), StudyID="1"):
        export.add(dataset)
    export.write(tmp_path)
    for name in ("AUTORUN.INF", "viewer/Viewer.exe", "._IM0.dcm"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"MZ" * 500)
    contents = read_studies(tmp_path)
    assert ([len(study.instances) for study in contents.studies], contents.unreadable) == ([66], [])


def huge_file(folder):
    (folder / "a.dcm").write_bytes(encoded(SLICE))
    os.truncate(folder / "a.dcm", 8 << 30)


def false_length(folder):
    content = encoded(SLICE)
    at = content.index(b"\x10\x00\x10\x00PN")
    (folder / "a.dcm").write_bytes(content[:at] + b"\x09\x00\x10\x10OB\0\0\xf0\xff\xff\xff" + content[at:])


def huge_header(folder):
    false_length(folder)
    os.truncate(folder / "a.dcm", 100 << 20)


def deflated_zeros(folder):
    (dataset,) = changed([SLICE])
    dataset.file_meta.TransferSyntaxUID = DeflatedExplicitVRLittleEndian
    content, deflater = encoded(dataset), zlib.compressobj(9, wbits=-15)
    block = deflater.compress(bytes(1 << 24)) + deflater.flush(zlib.Z_FULL_FLUSH)
    (folder / "a.dcm").write_bytes(content[: 144 + struct.unpack_from("<I", content, 140)[0]] + block * 500)


def nested_sequences(folder):
    content = encoded(SLICE)
    level = b"\x08\x00\x40\x11SQ\0\0\xff\xff\xff\xff\xfe\xff\x00\xe0\xff\xff\xff\xff"
    (folder / "a.dcm").write_bytes(content[: content.index(b"\x10\x00\x10\x00PN")] + level * 5000)


def many_frames(folder):
    write_study(changed([SLICE], NumberOfFrames=10**8), folder)


def many_voxels(folder):
    write_study(changed(phantom(), Rows=60_000, Columns=60_000), folder)


def looping_folders(folder):
    folder.joinpath(*"a" * 40).mkdir(parents=True)


def expanding_zip(folder):
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(3):
            archive.writestr(f"{number}.dcm", bytes(200 << 20), compresslevel=1)
    return folder / "a.zip"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (huge_file, "larger than 512 MiB"),
        (false_length, "a.dcm: "),
        (deflated_zeros, "larger than 512 MiB"),
        (huge_header, "more than 64 MiB before its pixel data"),
        (nested_sequences, "nested too deeply"),
        (many_frames, "more than 20,000 frames"),
        (many_voxels, "more than 67,108,864 voxels"),
        (looping_folders, "more than 32 folders deep"),
        (expanding_zip, "more than 100 times its size"),
    ],
)
def test_past_a_limit_the_reason_comes_under_a_memory_cap(tmp_path, write, reason):
    done = subprocess.run(
        [*COMMAND, "inspect", write(tmp_path) or tmp_path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP)),
    )
    assert reason in done.stdout + done.stderr
    assert done.returncode in (1, 3)
    assert "Traceback" not in done.stderr


def test_too_many_images_are_refused(phantom_folder, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGES_A_STUDY", 10)
    with pytest.raises(NodeError, match="the study has more than"):
        read_studies(phantom_folder)


def test_series_that_are_not_chosen_cost_no_pixel_memory(tmp_path):
    write_study([one for number in range(10, 20) for one in repeated(phantom()[:22], number)], tmp_path)
    tracemalloc.start()
    (study,) = read_studies(tmp_path).studies
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak / len(study.instances) < len(SLICE.PixelData) / 10
