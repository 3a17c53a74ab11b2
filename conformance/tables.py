"""Fills the tables of the conformance statement from the code: python -m conformance.tables"""

import re
from pathlib import Path

from pydicom.uid import UID, KeyObjectSelectionDocumentStorage
from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID
from pynetdicom.sop_class import Verification

from dicomnode.network import answers, archive, link, negotiation, sender, statuses
from dicomnode.node.receiving import arrivals
from dicomnode.settings.model import Settings
from dicomnode_prostate import codes as vocabulary
from dicomnode_prostate.pipeline import ProstatePipeline

STATEMENT = Path(__file__).with_name("statement.md")
_NEWER_THAN_PYDICOM = {arrivals.LABEL_MAP_SEGMENTATION: "Label Map Segmentation Storage"}


def _table(headings, rows):
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (headings, ["---"] * len(headings), *rows))


def _services():
    written = {sop_class for output in ProstatePipeline.outputs.values() for sop_class in output.sop_classes}
    kept = {*ProstatePipeline.sop_classes, *arrivals.OUTLINE_CLASSES, KeyObjectSelectionDocumentStorage}
    used = {*written, *ProstatePipeline.sop_classes, Verification, archive.FIND, archive.MOVE}
    provided = dict.fromkeys(written, "Dropped") | dict.fromkeys([*kept, Verification], "Yes")
    for sop_class in map(UID, sorted(used | kept)):
        name = _NEWER_THAN_PYDICOM.get(sop_class, sop_class.name)
        yield name, sop_class, "Yes" if sop_class in used else "No", provided.get(sop_class, "No")


def _private_codes():
    return sorted((code.value, code.meaning) for code in vocabulary.PRIVATE_CODES)


def tables():
    defaults = Settings()
    outputs = ProstatePipeline.outputs
    still_images = [uid for uid in negotiation.ACCEPTED_SYNTAXES if not re.search("MPEG|HEVC|JPIP|SMPTE", uid.name)]
    parameters = {
        "AE title (`ae_title`)": defaults.ae_title,
        "Address and port (`bind`, `port`)": f"{defaults.bind}, {defaults.port}",
        "Associations accepted at once (`max_associations`)": defaults.max_associations,
        "Idle association (`idle_timeout_s`)": f"{defaults.idle_timeout_s:g} s",
        "Largest PDU offered to senders": f"{link.MAX_PDU_BYTES} bytes",
        "Wait for a connection": f"{answers.CONNECT_TIMEOUT_S} s",
        "Wait for a response": f"{answers.ANSWER_TIMEOUT_S} s",
        "Implementation Class UID": f"pynetdicom's, under {PYNETDICOM_IMPLEMENTATION_UID.rsplit('.', 3)[0]}",
    }
    given = {
        statuses.SUCCESS: "On disk, or of no use to the node and dropped",
        statuses.OUT_OF_RESOURCES: "The disk is full or below `min_free_mb`, or memory is short",
        statuses.CANNOT_UNDERSTAND: "Unreadable, too large, or without the UIDs that place it in a study",
    }
    heard = (0x0000, 0x0001, 0x0107, 0x0116, 0xB000, 0x0111, 0x0122, 0xA900, 0xC122, 0xA700, 0xC000)
    return {
        "services": _table(("SOP class", "UID", "SCU", "SCP"), _services()),
        "parameters": _table(("Parameter", "Default"), parameters.items()),
        "accepted": _table(("Transfer syntax", "UID"), [(uid.name, uid) for uid in still_images]),
        "proposed": _table(("Transfer syntax", "UID"), [(uid.name, uid) for uid in sender.UNCOMPRESSED]),
        "given": _table(("Status", "When"), [(f"{status:04X}", when) for status, when in given.items()]),
        "heard": _table(
            ("Status", "Taken as"), [(f"{status:04X}", answers.answer_to(status).outcome) for status in heard]
        ),
        "rejections": _table(("Document title (DCM)", "Meaning"), arrivals.REJECTION_TITLES.items()),
        "outputs": _table(
            ("Output", "SOP class", "Series Number", "Series Description", "By default"),
            [
                (
                    f"`{name}`",
                    UID(output.sop_classes[0]).name,
                    output.series_number or "The source's",
                    output.description or "The source's",
                    "Yes" if output.default else "No",
                )
                for name, output in outputs.items()
            ],
        ),
        "codes": _table(("Code value", "Meaning"), _private_codes()),
    }


def filled(text):
    for name, table in tables().items():
        text, count = re.subn(rf"(<!-- {name} -->\n\n)(?:\|.*\n)*", lambda match, table=table: match[1] + table, text)
        assert count == 1, name
    return text


if __name__ == "__main__":
    STATEMENT.write_text(filled(STATEMENT.read_text()))
