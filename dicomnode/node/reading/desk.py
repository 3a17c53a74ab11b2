"""An analysis that is open for reading. It stays in memory, so that a stroke of the brush reads no file."""

import hashlib
import threading
from collections import OrderedDict
from functools import cached_property

import numpy as np

from dicomnode.clinical import Clinical
from dicomnode.errors import NodeError
from dicomnode.imaging.header import Header
from dicomnode.imaging.segments import segmentation_of
from dicomnode.imaging.study import Study
from dicomnode.node.context import NodeContext
from dicomnode.node.storage import queries
from dicomnode.node.storage.records import OutlinesRecord, ResultRecord
from dicomnode.node.storage.result_folder import LostResultError
from dicomnode.node.storage.spooled import Spooled
from dicomnode.pipeline import BaseFindings
from dicomnode.review import Measured, Review, Viewer

_OPEN_DESKS = 8


class Desk:
    """One analysis. Each part is loaded when it is first used."""

    def __init__(self, node: NodeContext, result: ResultRecord) -> None:
        self.node = node
        self.analysis_key = result.analysis_key
        self._result = result
        self._last_measured: tuple[Clinical, Measured[BaseFindings]] | None = None
        self._reviews_by_mark: dict[str, Review | str] = {}
        self._earlier_by_key: dict[str, BaseFindings | None] = {}

    @cached_property
    def analysis(self) -> BaseFindings:
        analysis: BaseFindings = self.node.result_folder(self._result).analysis(self.node.pipeline)
        return analysis

    @cached_property
    def viewer(self) -> Viewer | None:
        return self.node.pipeline.viewer(self.analysis)

    @cached_property
    def images_digest(self) -> str:
        """The same for two analyses only where an outline on one lies on the same voxels of the other."""
        if self.viewer is None:
            return ""
        volume = self.viewer.images[0].volume
        digest = hashlib.sha256(volume.voxels.tobytes())
        for numbers in (volume.grid.shape, volume.grid.origin_lps_mm, volume.grid.steps_lps_mm):
            digest.update(np.asarray(numbers, float).tobytes())
        return digest.hexdigest()

    def measure(self, clinical: Clinical) -> Measured[BaseFindings]:
        """The last answer is kept, as the diagram and the release ask for the same again."""
        last = self._last_measured
        if last is None or last[0] != clinical:
            last = (clinical, self.node.pipeline.measure(self.analysis, clinical))
            self._last_measured = last
        return last[1]

    def review_from(self, outlines: OutlinesRecord) -> Review | str:
        """The draft that another program's outlines stand for, or why they cannot be used."""
        mark = mark_of(outlines)
        if mark not in self._reviews_by_mark:
            try:
                self._reviews_by_mark[mark] = self._read_outlines(outlines)
            except NodeError as error:
                self._reviews_by_mark[mark] = str(error)
        return self._reviews_by_mark[mark]

    def earlier_findings(self, result: ResultRecord) -> BaseFindings | None:
        """Those of an earlier study's result. Once retention has deleted its folder, they have no outlines."""
        if result.key not in self._earlier_by_key:
            self._earlier_by_key[result.key] = self._read_findings(result)
        return self._earlier_by_key[result.key]

    def _read_findings(self, result: ResultRecord) -> BaseFindings | None:
        pipeline = self.node.pipeline
        findings: BaseFindings | None = None
        try:
            findings = pipeline.amend(self.node.result_folder(result).analysis(pipeline), result.clinical)
        except LostResultError:
            if result.findings_json is not None:
                findings = pipeline.findings_type.model_validate_json(result.findings_json)
        return findings

    def _read_outlines(self, outlines: OutlinesRecord) -> Review:
        segmentation = segmentation_of(self.node.read_outlines(outlines))
        segmentation.check_belongs_to(self._analysed_header())
        return self.node.pipeline.review_from(self.analysis, segmentation)

    def _analysed_header(self) -> Header:
        """That of the image whose patient, study and frame of reference the result has."""
        with self.node.engine.connect() as connection:
            listed = queries.instances_of(connection, self._result.study_id)
        wanted = set(self._result.instance_ids)
        images = [Spooled(self.node.spool_entry(row), row.header, row.read_by) for row in listed if row.id in wanted]
        if not images:
            raise NodeError("the node no longer has the analysed images")
        study = Study.of(image.instance() for image in images)
        return self.node.pipeline.choose(study).identity(study).header


def mark_of(outlines: OutlinesRecord) -> str:
    """Names one arrival of outlines. A viewer may send corrected ones under the same UID."""
    return f"{outlines.id} {outlines.received_at}"


class Desks:
    """The analyses that were read last. They go by a random key, so none can be taken for another study's."""

    def __init__(self, node: NodeContext) -> None:
        self._node = node
        self._by_key: OrderedDict[str, Desk] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, result: ResultRecord) -> Desk:
        with self._lock:
            desk = self._by_key.pop(result.analysis_key, None) or Desk(self._node, result)
            self._by_key[result.analysis_key] = desk
            if len(self._by_key) > _OPEN_DESKS:
                self._by_key.popitem(last=False)
            return desk
