"""Python's collector of cycles, set for processes that the node owns."""

import gc


def collect_seldom() -> None:
    """Headers and reports are thousands of small objects each, and by default every 700 set off a search."""
    gc.set_threshold(100_000, 2, 2)


def keep_what_is_loaded() -> None:
    """Libraries and their tables stay for good, and need not be searched again."""
    gc.freeze()
