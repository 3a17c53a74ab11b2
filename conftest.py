"""Fixtures that `tests/` and `conformance/` share."""

import pytest
from hypothesis import settings

from dicomnode.network.round_trip import Inbox
from dicomnode.processing.processor import Processor
from dicomnode.settings.model import Settings
from dicomnode_prostate.phantom import Phantom
from tests.support import needs
from tests.support.studies import write_study

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    return needs.real_data()


@pytest.fixture(scope="session")
def processor():
    return Processor(Settings())


@pytest.fixture(scope="module")
def pacs():
    with Inbox("PACS", ("127.0.0.1", 0)) as inbox:
        yield inbox


@pytest.fixture(scope="session")
def phantom_folder(tmp_path_factory):
    return write_study(Phantom().datasets(), tmp_path_factory.mktemp("cases") / "phantom")
