"""From DICOM files to volumes with true geometry."""
