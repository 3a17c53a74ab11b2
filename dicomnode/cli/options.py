"""Moved to `dicomnode.system.options`."""

from dicomnode.system.options import AsJson, Config, DataDir, Device, DeviceName, Exit, Models, StudyPath

__all__ = ["AsJson", "Config", "DataDir", "Device", "DeviceName", "Exit", "Models", "StudyPath"]
