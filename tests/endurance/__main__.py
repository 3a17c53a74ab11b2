"""python -m tests.endurance [TRIAL...] [--seed N]. Some need DICOMNODE_TEST_DATA. A trial that fails raises."""

import argparse
import logging
import tempfile
import time
from functools import partial
from pathlib import Path

from dicomnode.system.logs import configure_logging
from tests.endurance import cohort, faults, kills, life, load, upgrade

TRIALS = {
    "kills": partial(kills.trial, kills=100),
    "workers": partial(kills.trial, kills=100, workers=3),
    "senders": partial(load.many_senders, senders=32, studies=8),
    "soak": partial(load.soak, studies=500),
    "index": partial(load.large_index, studies=100_000),
    "upgrade": upgrade.trial,
    "upgrade-postgresql": partial(upgrade.trial, on_postgresql=True),
    "life": partial(life.trial, examples=500, steps=60),
    "faults": faults.trial,
    "cohort": partial(cohort.trial, studies=200),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("trials", nargs="*", default=list(TRIALS), help=", ".join(TRIALS))
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
configure_logging(logging.WARNING)
for name in options.trials:
    with tempfile.TemporaryDirectory() as scratch:
        started, found = time.monotonic(), TRIALS[name](Path(scratch), options.seed)
        print(f"{name} passed in {time.monotonic() - started:.0f} s: {found}", flush=True)
