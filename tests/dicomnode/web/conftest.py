import shutil

import pytest

from tests.support.bench import Bench
from tests.support.browser_client import HELD
from tests.support.node_toy import toy_processor


@pytest.fixture(scope="session")
def migrated_folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("migrated") / "data"
    Bench(root, toy_processor()).stop()
    return root


@pytest.fixture
def bench(tmp_path, migrated_folder):
    """A toy node that holds its results for review."""
    held = Bench(shutil.copytree(migrated_folder, tmp_path / "data"), toy_processor(), pipeline="full_toy", **HELD)
    yield held
    held.stop()
