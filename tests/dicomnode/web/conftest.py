import pytest

from dicomnode.processing.processor import Processor
from dicomnode.settings.model import Settings
from tests.support.bench import HELD, Bench
from tests.support.processes import ROOT


@pytest.fixture(scope="session")
def toy_processor():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "tests" / "support" / "toy")
        return Processor(Settings(pipeline="full_toy"))


@pytest.fixture
def bench(tmp_path, toy_processor):
    """A toy node that holds its results for review."""
    held = Bench(tmp_path / "data", toy_processor, pipeline="full_toy", **HELD)
    yield held
    held.stop()
