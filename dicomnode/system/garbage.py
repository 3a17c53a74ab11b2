"""Python's collector of cycles, set for processes that the node owns."""

import gc


def collect_seldom() -> None:
    """Search for cycles less often than after every 700 new objects. One header or report has thousands."""
    gc.set_threshold(100_000, 2, 2)


def keep_what_is_loaded() -> None:
    """Leave all that exists now out of later searches. Libraries and their tables stay for good anyway."""
    gc.freeze()
