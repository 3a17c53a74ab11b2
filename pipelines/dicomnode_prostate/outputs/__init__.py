"""DICOM views of the findings."""
