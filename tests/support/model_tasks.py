"""Tasks that misbehave in a model process. A child can run only functions that it can import."""

import os
import time

from dicomnode.errors import DeviceFaultError


def fail_on_the_gpu(processor, refuse_with, record, failures):
    """The first `failures` calls that are not on the CPU fail. Each call adds a line to the file `record`."""
    with record.open("a") as file:
        file.write(f"{os.getpid()}\n")
    calls = len(record.read_text().split())
    if refuse_with is None and processor.settings.device != "cpu" and calls <= failures:
        raise DeviceFaultError("the GPU failed")
    return processor.settings.device, refuse_with


def run_networks(processor, seconds, then_hang):
    """As a slow model does, it adds to the time in the networks again and again."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        type(processor.analyser).network_seconds = time.monotonic()
        time.sleep(0.05)
    while then_hang:
        time.sleep(1)
    return "finished"
