"""How many processor cores this process may use."""

import os


def usable_cores() -> int:
    """The cores that this process is bound to, or all cores on a system that cannot tell."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
