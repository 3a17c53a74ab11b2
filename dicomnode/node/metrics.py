"""Prometheus metrics. Their labels are states, status codes and destination names, never anything of a patient."""

import contextlib
import shutil
from collections.abc import Callable, Collection, Iterator

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector

from dicomnode.node.context import NodeContext
from dicomnode.node.health import FaultKind
from dicomnode.node.states import OUTSTANDING, DeliveryState, StudyState
from dicomnode.node.storage import queries
from dicomnode.node.storage.tables import deliveries

OBJECTS = Counter("dicomnode_objects", "C-STORE requests, by the status that answered them", ["status"], registry=None)
REFUSED_ASSOCIATIONS = Counter("dicomnode_refused_associations", "Callers that were not let in", registry=None)
TIME_TO_RESULT = Histogram(
    "dicomnode_time_to_result_seconds",
    "From a study's last image to its result, with the quiet wait",
    buckets=(2, 3, 5, 10, 35, 60, 300, 660, 960, 3600),
    registry=None,
)
_FAULT = Gauge("dicomnode_fault", "1 while /readyz reports a fault of this kind", ["kind"], registry=None)
_UNDELIVERED = (*OUTSTANDING, DeliveryState.REFUSED)


def report_faults(present: Callable[[], Collection[FaultKind]]) -> None:
    """Has each scrape ask for the faults of that moment."""
    for kind in FaultKind:
        _FAULT.labels(kind).set_function(lambda kind=kind: kind in present())  # type: ignore[misc]


class _Records(Collector):
    def __init__(self, node: NodeContext) -> None:
        self._node = node

    def collect(self) -> Iterator[GaugeMetricFamily]:
        free_bytes = shutil.disk_usage(self._node.settings.data_dir).free
        yield GaugeMetricFamily("dicomnode_disk_free_bytes", "In the data folder", free_bytes)
        # With a broken index the scrape must still succeed, as `dicomnode_fault` is what reports that.
        with contextlib.suppress(sa.exc.DatabaseError), self._node.engine.connect() as connection:
            yield _studies(connection)
            yield _deliveries(connection, self._node.routes.by_name)
            queued = queries.count_queued(connection)
            yield GaugeMetricFamily("dicomnode_queued_analyses", "Analyses that wait or run", queued)


def _studies(connection: sa.Connection) -> GaugeMetricFamily:
    family = GaugeMetricFamily("dicomnode_studies", "Studies in the index", labels=["state"])
    counts = queries.count_by_state(connection)
    for state in StudyState:
        family.add_metric([state], counts.get(state, 0))
    return family


def _deliveries(connection: sa.Connection, destinations: Collection[str]) -> GaugeMetricFamily:
    """Destinations that are off or gone are listed while anything waits for them."""
    family = GaugeMetricFamily("dicomnode_deliveries", "Outputs not delivered", labels=["destination", "state"])
    counts = {(name, state): 0 for name in destinations for state in _UNDELIVERED}
    undelivered = sa.select(deliveries.c.destination, deliveries.c.state, sa.func.count())
    undelivered = undelivered.where(deliveries.c.state.in_(_UNDELIVERED)).group_by("state", "destination")
    for name, state, count in connection.execute(undelivered):
        counts[name, state] = count
    for labels, count in counts.items():
        family.add_metric(labels, count)
    return family


def registry(node: NodeContext) -> CollectorRegistry:
    """All that `/metrics` shows."""
    gathered = CollectorRegistry()
    of_the_node = (OBJECTS, REFUSED_ASSOCIATIONS, TIME_TO_RESULT, _FAULT, _Records(node))
    for collector in (*of_the_node, ProcessCollector(registry=None)):
        gathered.register(collector)
    return gathered
