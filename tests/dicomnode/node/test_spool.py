import os
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicomnode.node.storage.spool import SpoolWriter, recover

CONTENTS = [b"a" * 700, b"b" * 512, b"c" * 30]


def written(folder):
    writer = SpoolWriter(folder, "SCANNER", "127.0.0.1")
    entries = [writer.append(content, 1000) for content in CONTENTS]
    writer.close()
    return writer.path, entries


def recovered(path):
    return [member.entry.open().read() for member in recover(path, 0)]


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


def test_damage_in_the_middle_costs_only_that_object(tmp_path):
    path, entries = written(tmp_path)
    with path.open("r+b") as file:
        file.seek(entries[1].offset)
        file.write(b"x")
    assert recovered(path) == [CONTENTS[0], CONTENTS[2]]


def test_an_object_is_synced_before_append_returns_and_a_failure_leaves_no_trace(tmp_path, monkeypatch):
    writer = SpoolWriter(tmp_path, "SCANNER", "127.0.0.1")
    writer.append(CONTENTS[0], 0)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("dicomnode.node.storage.spool._sync_data", full_disk)
        with pytest.raises(OSError, match="No space"):
            writer.append(CONTENTS[1], 0)
    writer.append(CONTENTS[2], 0)
    assert recovered(writer.path) == [CONTENTS[0], CONTENTS[2]]
