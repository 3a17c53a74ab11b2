"""Which presentation contexts the node accepts."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

from pydicom.uid import UID, AllTransferSyntaxes, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ
from pynetdicom.presentation import AllStoragePresentationContexts, PresentationContext, negotiate_as_acceptor

from dicomnode.network.link import association_primitive, decoded, decoding

VERIFICATION = "1.2.840.10008.1.1"
# In order of preference. Explicit VR keeps the types of private tags, and no sender is asked to compress.
ACCEPTED_SYNTAXES = list(dict.fromkeys([ExplicitVRLittleEndian, ImplicitVRLittleEndian, *AllTransferSyntaxes]))
_STORAGE_CLASSES = {context.abstract_syntax for context in AllStoragePresentationContexts}
# Retired storage classes lie under this root, as do most that are newer than pynetdicom.
_STORAGE_ROOT = "1.2.840.10008.5.1.4.1.1."
_ACCEPTED = 0


@dataclass(frozen=True)
class Proposal:
    """A request for an association, with the reply that would accept it."""

    calling_title: str
    called_title: str
    max_pdu_bytes: int | None
    syntaxes: dict[int, str]
    """The transfer syntax of each accepted presentation context, by its ID."""
    acceptance: bytes


@lru_cache(maxsize=16)
def read_proposal(encoded: bytes) -> Proposal:
    """Some senders open an association for each image, with the same hundred contexts, so the result is kept."""
    with decoding():
        request = decoded(A_ASSOCIATE_RQ(), encoded).to_primitive()
        proposed = request.presentation_context_definition_list
        results, _ = negotiate_as_acceptor(proposed, _supported(proposed))
        reply = association_primitive(request.calling_ae_title, request.called_ae_title)
        reply.result = _ACCEPTED
        reply.presentation_context_definition_results_list = results
        accepted = [context for context in results if context.result == _ACCEPTED]
        return Proposal(
            calling_title=request.calling_ae_title,
            called_title=request.called_ae_title,
            max_pdu_bytes=request.maximum_length_received,
            syntaxes={context.context_id or 0: context.transfer_syntax[0] for context in accepted},
            acceptance=A_ASSOCIATE_AC(reply).encode(),
        )


def is_served(sop_class: UID) -> bool:
    """A sender that has one class refused may stop the whole study, so a vendor's private classes are taken too."""
    is_storage = sop_class in _STORAGE_CLASSES or sop_class.startswith(_STORAGE_ROOT)
    return is_storage or sop_class.is_private or sop_class == VERIFICATION


def _supported(proposed: list[PresentationContext]) -> list[PresentationContext]:
    offers: dict[UID, list[UID]] = defaultdict(list)
    for context in proposed:
        if context.abstract_syntax and is_served(context.abstract_syntax):
            offers[context.abstract_syntax] += context.transfer_syntax
    supported = []
    for sop_class, offered in offers.items():
        syntaxes: list[str] = [syntax for syntax in ACCEPTED_SYNTAXES if syntax in offered]
        if sop_class.is_private:
            syntaxes += offered  # It will be dropped, so any encoding will do.
        supported.append(build_context(sop_class, syntaxes or [ImplicitVRLittleEndian]))
    return supported
