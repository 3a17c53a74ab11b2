"""Limits on input, far above any real study. Past them, reading stops at once with the reason."""

MAX_OBJECT_BYTES = 512 << 20
"""Of one object, after any unpacking."""
MAX_HEADER_BYTES = 64 << 20
"""Of all that comes before an object's pixel data."""
MAX_UID_LENGTH = 256
MAX_FRAMES = 20_000
MAX_SEQUENCE_DEPTH = 100
MAX_IMAGES_A_STUDY = 50_000
MAX_VOXELS = 1 << 26
"""Of one chosen series."""
MAX_FOLDER_DEPTH = 32
MAX_ZIP_EXPANSION = 100
"""Images shrink to about a third in a zip. One that unpacks to less than an object's limit is always allowed."""
MAX_SIDECAR_BYTES = 1 << 20

OBJECT_TOO_LARGE = f"it is larger than {MAX_OBJECT_BYTES >> 20} MiB"
HEADER_TOO_LARGE = f"it has more than {MAX_HEADER_BYTES >> 20} MiB before its pixel data"
TOO_MANY_IMAGES = f"the study has more than {MAX_IMAGES_A_STUDY:,} images"
