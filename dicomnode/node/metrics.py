"""Prometheus metrics. Their labels are states, status codes and destination names, never anything of a patient."""

import shutil
from collections.abc import Iterator

import sqlalchemy as sa
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector

from dicomnode.node.context import NodeContext
from dicomnode.node.storage.records import count_by_state, count_queued
from dicomnode.node.storage.tables import OUTSTANDING, DeliveryState, StudyState, deliveries

OBJECTS = Counter("dicomnode_objects", "C-STORE requests, by the status that answered them", ["status"], registry=None)
REFUSED_ASSOCIATIONS = Counter("dicomnode_refused_associations", "Callers that were not let in", registry=None)
TIME_TO_RESULT = Histogram(
    "dicomnode_time_to_result_seconds",
    "From a study's last image to its result, with the quiet wait",
    buckets=(2, 3, 5, 10, 35, 60, 300, 660, 960, 3600),
    registry=None,
)


class _Records(Collector):
    def __init__(self, node: NodeContext) -> None:
        self._node = node

    def collect(self) -> Iterator[GaugeMetricFamily]:
        node = self._node
        by_state = GaugeMetricFamily("dicomnode_studies", "Studies in the index", labels=["state"])
        waiting = GaugeMetricFamily("dicomnode_deliveries", "Outputs not delivered", labels=["destination", "state"])
        open_states = (*OUTSTANDING, DeliveryState.REFUSED)
        undelivered = sa.select(deliveries.c.destination, deliveries.c.state, sa.func.count())
        undelivered = undelivered.where(deliveries.c.state.in_(open_states)).group_by("state", "destination")
        with node.engine.connect() as connection:
            counts, queued = count_by_state(connection), count_queued(connection)
            found = {(row[0], row[1]): row[2] for row in connection.execute(undelivered)}
        for state in StudyState:
            by_state.add_metric([state], counts.get(state, 0))
        for labels in ((name, state) for name in node.routes.by_name for state in open_states):
            waiting.add_metric(labels, found.get(labels, 0))
        yield from (by_state, waiting)
        yield GaugeMetricFamily("dicomnode_queued_analyses", "Analyses that wait or run", queued)
        yield GaugeMetricFamily(
            "dicomnode_disk_free_bytes", "In the data folder", shutil.disk_usage(node.settings.data_dir).free
        )


def registry(node: NodeContext) -> CollectorRegistry:
    gathered = CollectorRegistry()
    for collector in (OBJECTS, REFUSED_ASSOCIATIONS, TIME_TO_RESULT, _Records(node), ProcessCollector(registry=None)):
        gathered.register(collector)
    return gathered
