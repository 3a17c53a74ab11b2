"""Gets findings from a running node, for `replay --via`."""

import json
import socket
from dataclasses import dataclass
from typing import Any

from pydicom import Dataset

from dicomnode.choice import decide
from dicomnode.errors import NodeError
from dicomnode.imaging.study import Study
from dicomnode.network.round_trip import Inbox, renewed_for_sending
from dicomnode.network.sender import AssociationRejectedError, send_study
from dicomnode.pipeline import BaseFindings, Pipeline
from dicomnode.processing.processor import silent_refusal
from dicomnode.settings.peers import REPLAY_TITLE, Peer

# Twice the longest default wait of a replayed study.
_SILENCE_S = 10


def address_towards(node: Peer) -> str:
    """This machine's address as the node sees it, so that the inbox need not listen on all addresses."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(node.host, node.port, socket.AF_INET, socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # This picks a route, and sends nothing.
            return str(probe.getsockname()[0])
    except OSError as error:
        raise NodeError(f"cannot reach {node}: {error.strerror}") from error


@dataclass(frozen=True)
class InstalledNode:
    """A running node, and the inbox to which it sends the results of a replay."""

    node: Peer
    inbox: Inbox
    pipeline: Pipeline[Any]
    timeout_s: float

    def find(self, study: Study) -> BaseFindings:
        """Send the study under new UIDs, and read the findings from the SR that comes back."""
        objects, new_uids = renewed_for_sending(study)
        try:
            send_study(objects, self.node, REPLAY_TITLE)
        except AssociationRejectedError as error:
            raise NodeError(f"{error}. A node refuses the caller {REPLAY_TITLE} unless it has a replay_to") from error
        text = self._wait_for_findings(study, new_uids[study.uid]).as_json()
        for old_uid, new_uid in new_uids.items():
            text = text.replace(json.dumps(new_uid), json.dumps(old_uid))
        findings: BaseFindings = self.pipeline.findings_type.model_validate_json(text)
        return findings

    def _wait_for_findings(self, study: Study, sent_uid: str) -> BaseFindings:
        def read(dataset: Dataset) -> BaseFindings | None:
            return self.pipeline.read_report(dataset) if dataset.get("StudyInstanceUID") == sent_uid else None

        # For some studies a node rightly sends nothing, so silence is its answer.
        meaning_of_silence = silent_refusal(self.pipeline, decide(self.pipeline, study))
        timeout_s = min(_SILENCE_S, self.timeout_s) if meaning_of_silence else self.timeout_s
        findings = self.inbox.wait_for(read, timeout_s) or meaning_of_silence
        self.inbox.received.clear()
        if findings is None:
            raise NodeError(f"no report came within {self.timeout_s:g} s; does the node's replay_to name this port?")
        return findings
