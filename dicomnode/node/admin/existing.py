"""Opens a node's records for a command, whether the node is running or not."""

from collections.abc import Iterator
from contextlib import contextmanager

from dicomnode.node.context import NodeContext
from dicomnode.node.jobs.runner import Queue
from dicomnode.node.storage import database, ownership
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.node.storage.recorded_settings import with_nodes_destinations
from dicomnode.pipeline import load_pipeline
from dicomnode.settings.model import Settings


@contextmanager
def existing_node(settings: Settings) -> Iterator[NodeContext]:
    """It has the pipeline and the destinations of the node's last start."""
    with database.existing(settings) as engine:
        database.require_current_format(engine)
        settings = with_nodes_destinations(settings)
        ownership.check(engine, DataFolder(settings.data_dir))
        yield NodeContext(settings, load_pipeline(settings.pipeline, settings.analysis), engine, Queue(engine))
