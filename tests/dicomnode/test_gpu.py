"""What the node makes of the driver's answers, and the systemd drop-in for a GPU."""

import shutil
import subprocess
from pathlib import Path

import pytest

from dicomnode.gpu import find_card, processes_that_fit
from tests.support import needs

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Puts an `nvidia-smi` with a given answer on the path. It notes its arguments."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def answer(line, status=0):
        program = tmp_path / "nvidia-smi"
        program.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/arguments\necho "{line}"\nexit {status}\n')
        program.chmod(0o755)

    return answer


@pytest.mark.parametrize(
    ("name", "capability", "works"),
    [
        ("Tesla P100-PCIE-16GB", "6.0", False),
        ("NVIDIA GeForce GTX 1080 Ti", "6.1", False),
        ("Tesla V100-SXM2-16GB", "7.0", False),
        ("Tesla T4", "7.5", True),
        ("NVIDIA A100-SXM4-40GB", "8.0", True),
        ("NVIDIA L4", "8.9", True),
        ("NVIDIA H100 80GB HBM3", "9.0", True),
        ("NVIDIA B200", "10.0", False),
        ("NVIDIA GeForce RTX 5090", "12.0", True),
    ],
)
def test_a_card_is_judged_by_its_generation(driver, name, capability, works):
    driver(f"{name}, {capability}, 580.65.06, 16000")
    fault = find_card().fault
    assert fault is None if works else f"no code for the {name}, whose compute capability is {capability}" in fault
    assert processes_that_fit("auto") == (4 if works else None)


def test_an_old_driver_is_named(driver):
    driver("Tesla T4, 7.5, 535.104.05, 15000")
    assert "has version 535, and 580 or newer is needed" in find_card().fault


@pytest.mark.parametrize(("free_mib", "processes"), [("1000", 1), ("7000", 2), ("80000", 4), ("[N/A]", 1)])
def test_a_cohort_starts_only_the_processes_that_the_memory_holds(driver, free_mib, processes):
    driver(f"NVIDIA L4, 8.9, 580.65.06, {free_mib}")
    assert (processes_that_fit("auto"), processes_that_fit("cpu")) == (processes, None)


def test_without_a_working_driver_there_is_no_card(driver):
    assert (find_card(), processes_that_fit("auto"), processes_that_fit("cuda")) == (None, None, 1)
    driver("NVIDIA-SMI has failed because it could not communicate with the NVIDIA driver.", status=9)
    assert find_card() is None


def test_the_card_is_the_first_one_that_cuda_may_see(driver, tmp_path, monkeypatch):
    driver("Tesla T4, 7.5, 580.65.06, 15000")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0")
    assert find_card().name == "Tesla T4"
    assert "--id=2" in (tmp_path / "arguments").read_text()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert find_card() is None


@pytest.mark.slow
def test_systemd_gives_the_service_the_gpu_devices_only_with_the_drop_in(tmp_path):
    unit = tmp_path / "dicomnode.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/dicomnode/bin/dicomnode", "/bin/true"))

    def as_systemd_reads_it():
        command = [needs.program("systemd-analyze"), "verify", unit]
        done = subprocess.run(command, capture_output=True, text=True, env={"SYSTEMD_LOG_LEVEL": "debug"}, check=True)
        assert "gpu.conf:" not in done.stderr
        return done.stdout

    assert "PrivateDevices: yes" in as_systemd_reads_it()
    (tmp_path / "dicomnode.service.d").mkdir()
    shutil.copy(DEPLOY / "gpu.conf", tmp_path / "dicomnode.service.d")
    settings = as_systemd_reads_it()
    assert "PrivateDevices: no" in settings
    assert "DevicePolicy: closed" in settings
    for device in ("nvidiactl", "nvidia0", "nvidia-uvm"):
        assert f"DeviceAllow: /dev/{device} rw" in settings
