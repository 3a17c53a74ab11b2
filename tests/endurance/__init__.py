"""Seeded trials of a real node under kills, load and faults. `python -m tests.endurance` runs them at full size."""
