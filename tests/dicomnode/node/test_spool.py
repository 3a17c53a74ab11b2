import io
import os
import random
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicomnode.node.storage.durable import write_files
from dicomnode.node.storage.spool import SpoolDamagedError, SpoolEntry, SpoolWriter, recover
from tests.support import release

CONTENTS = [b"a" * 700, b"b" * 512, b"c" * 30]


def written(folder):
    writer = SpoolWriter(folder, "SCANNER", "127.0.0.1")
    entries = [writer.append([content[:20], content[20:]], 1000) for content in CONTENTS]
    writer.close()
    return writer.path, entries


def recovered(path):
    return [member.entry.open().read() for member in recover(path, 0) if member.entry.is_intact()]


def test_the_spool_is_a_plain_private_tar(tmp_path):
    path, _ = written(tmp_path)
    with tarfile.open(path) as archive:
        assert [(member.uname, archive.extractfile(member).read()) for member in archive] == [
            ("SCANNER", c) for c in CONTENTS
        ]
    assert path.stat().st_mode & 0o077 == 0


@given(st.integers(0, 3584), st.booleans())
def test_a_torn_tail_is_dropped_and_nothing_before_it(tmp_path_factory, length, zero_filled):
    path, entries = written(tmp_path_factory.mktemp("spool"))
    os.truncate(path, length)
    if zero_filled:
        os.truncate(path, next(entry.end for entry in entries if entry.end >= length))
    whole = [entry for entry in entries if (entry.offset + entry.size if zero_filled else entry.end) <= length]
    assert recovered(path) == CONTENTS[: len(whole)]
    assert path.stat().st_size == (whole[-1].end if whole else 0)


@pytest.mark.parametrize("from_its_start", [0, -512, -380], ids=["content", "name", "size"])
def test_damage_in_the_middle_costs_only_that_object(tmp_path, from_its_start):
    path, entries = written(tmp_path)
    with path.open("r+b") as file:
        file.seek(entries[1].offset + from_its_start)
        file.write(b"x")
    assert recovered(path) == [CONTENTS[0], CONTENTS[2]]


@pytest.mark.parametrize("size", [3000, (1 << 20) + 3000], ids=["small", "large"])
@pytest.mark.parametrize("damage", ["zeroed", "truncated", "missing", "swapped"])
def test_every_read_checks_the_object(tmp_path, size, damage):
    content = random.Random(0).randbytes(size)
    writer = SpoolWriter(tmp_path, "SCANNER", "127.0.0.1")
    other, entry = (writer.append([member], 0) for member in (content[::-1], content))
    writer.close()
    with entry.open() as file:
        assert (file.read(), file.seek(-5, io.SEEK_END), file.read(100)) == (content, size - 5, content[-5:])
    tar = bytearray(entry.path.read_bytes())
    if damage == "zeroed":
        tar[entry.end - 1024 : entry.end - 512] = bytes(512)
    elif damage == "truncated":
        del tar[entry.offset + size - 1 :]
    elif damage == "swapped":
        tar[other.end :] = tar[: other.end]
    entry.path.write_bytes(tar)
    if damage == "missing":
        entry.path.unlink()
    assert (other.is_intact(), entry.is_intact()) == (damage != "missing", False)
    with pytest.raises(SpoolDamagedError, match=entry.path.name):
        entry.open()


@pytest.mark.slow
def test_a_spool_that_the_first_release_wrote_is_read_and_checked(tmp_path):
    release.python(
        "import sys, pathlib; from dicomnode.node.spool import SpoolWriter\n"
        "writer = SpoolWriter(pathlib.Path(sys.argv[1]), 'SCANNER', '127.0.0.1')\n"
        f"for content in {CONTENTS}: writer.append(content, 1000)",
        tmp_path,
    )
    (path,) = tmp_path.iterdir()
    assert recovered(path) == CONTENTS
    assert {(member.caller, member.pulled) for member in recover(path, 0)} == {("SCANNER", None)}
    path.write_bytes(path.read_bytes().replace(b"aaaa", b"aaab", 1))
    assert not SpoolEntry(path, 512, len(CONTENTS[0])).is_intact()


def test_an_object_is_synced_before_append_returns_and_a_failure_leaves_no_trace(tmp_path, monkeypatch):
    writer = SpoolWriter(tmp_path, "SCANNER", "127.0.0.1")
    writer.append([CONTENTS[0]], 0)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("dicomnode.node.storage.spool._sync_data", full_disk)
        with pytest.raises(OSError, match="No space"):
            writer.append([CONTENTS[1]], 0)
    writer.append([CONTENTS[2]], 0)
    assert recovered(writer.path) == [CONTENTS[0], CONTENTS[2]]


def test_written_files_and_their_folders_are_all_synced_and_a_failure_is_raised(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    write_files(tmp_path / "result", {f"{number}.dcm": b"content" for number in range(20)})
    assert sorted(synced) == sorted(path.stat().st_ino for path in (tmp_path, *tmp_path.rglob("*")))
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.fstat(-1))
    with pytest.raises(OSError, match="Bad file"):
        write_files(tmp_path / "result", {"0.dcm": b"content"})
