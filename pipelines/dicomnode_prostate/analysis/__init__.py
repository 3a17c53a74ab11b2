"""From volumes to findings. Nothing here reads or writes DICOM."""
