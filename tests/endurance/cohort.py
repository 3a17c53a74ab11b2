"""`run` on a cohort with broken cases, killed midway and resumed, against an unbroken run."""

import contextlib
import random
import subprocess
import time

from benchmarks.measuring import peak_mb, study_folders
from tests.support import needs
from tests.support.processes import COMMAND, ENVIRONMENT, dicomnode, until
from tests.support.studies import as_new_study, read_folder, write_study

_TABLES = ("studies.csv", "lesions.csv", "sextants.csv")


def _break(folder, how):
    for number, file in enumerate(sorted(folder.iterdir())):
        if how == 0 or (how == 1 and number % 2):
            file.write_bytes(file.read_bytes()[: 200 if how == 0 else -1000])
        elif how == 2 and number % 3 == 0:
            file.unlink()


def trial(folder, seed, studies):
    rng, originals = random.Random(seed), study_folders(needs.real_data() / "studies")
    broken = rng.sample(range(studies), max(2, studies // 20))
    for number in range(studies):
        case = write_study(
            as_new_study(read_folder(originals[number % len(originals)]), AccessionNumber=f"A{number}"),
            folder / "in" / f"{number:04d}",
        )
        if number in broken:
            _break(case, broken.index(number) % 3)

    def started(out):
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        return subprocess.Popen([*COMMAND, "run", folder / "in", "--out", folder / out], env=ENVIRONMENT, **quiet)

    def finished(out):
        return len(list((folder / out).glob("*/study.json")))

    start, unbroken, peaks_mb = time.monotonic(), started("unbroken"), {}
    while unbroken.poll() is None:
        with contextlib.suppress(OSError, RuntimeError, StopIteration):  # A process has just ended.
            quarter = 4 * finished("unbroken") // (studies + 1)
            peaks_mb[quarter] = max(peaks_mb.get(quarter, 0), round(peak_mb(unbroken.pid)))
        time.sleep(1)
    each_s = (time.monotonic() - start) / studies
    assert unbroken.returncode == 3

    killed = started("resumed")
    until(lambda: finished("resumed") >= studies // 2, 3600)
    time.sleep(rng.uniform(0, 0.5))
    killed.kill()
    killed.wait()
    done_before = finished("resumed")
    again = dicomnode("run", folder / "in", "--out", folder / "resumed", expect=3)
    assert sum(line[0].isdigit() for line in again.stderr.splitlines()) <= studies - done_before
    for name in _TABLES:
        assert (folder / "resumed" / name).read_bytes() == (folder / "unbroken" / name).read_bytes()
    rows = (folder / "resumed" / "studies.csv").read_text().splitlines()[1:]
    assert (len(rows), sum(",not_analysed," in row for row in rows)) == (studies, len(broken))
    return {
        "s a study": round(each_s, 2),
        "broken": len(broken),
        "killed after": done_before,
        "peak MB by quarter": peaks_mb,
    }
