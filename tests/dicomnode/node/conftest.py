import shutil

import pytest

from tests.support.bench import Bench
from tests.support.node_toy import Pacs, toy_processor


@pytest.fixture(scope="session")
def empty_folder(tmp_path_factory):
    """Copying it is quicker than migrating a new index."""
    root = tmp_path_factory.mktemp("empty") / "data"
    Bench(root, toy_processor()).stop()
    return root


@pytest.fixture
def pacs():
    with Pacs() as running:
        yield running


@pytest.fixture
def bench(tmp_path, empty_folder, pacs):
    """A node with the full toy pipeline, which sends to `pacs`."""
    root = shutil.copytree(empty_folder, tmp_path / "data")
    toy = Bench(root, toy_processor(), pipeline="full_toy", send_to=[pacs.address])
    yield toy
    toy.stop()


@pytest.fixture
def held(bench, pacs):
    """The same node, with a destination that waits for a reader."""
    bench.restart(send_to=[], destinations=[{"name": "chart", "address": pacs.address, "release": "held"}])
    return bench
