"""Chooses the series of a study, and reads them as an exam."""
