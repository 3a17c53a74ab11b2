"""The split by patient. It depends on the patient's name alone, so it agrees across all data sets."""

import hashlib

FOLD_COUNT = 5


def fold_of(patient: str) -> int:
    """The fold that a patient belongs to, from 0."""
    return int.from_bytes(hashlib.sha256(patient.lower().encode()).digest()[:4]) % FOLD_COUNT
