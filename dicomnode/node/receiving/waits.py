"""How long a study must be quiet. DICOM has no end-of-study signal, so the way it arrives has to tell."""

from collections import Counter
from dataclasses import dataclass, field

from dicomnode.choice import Rating
from dicomnode.settings.peers import Waits

PAUSE_S = 60


@dataclass
class ArrivalPattern:
    last_at: float
    paused: bool = False
    irregular: bool = False
    """An association was aborted, or carried a single image."""
    open_associations: Counter[object] = field(default_factory=Counter)

    def image_arrived(self, association: object, at: float, is_new: bool) -> None:
        self.paused |= is_new and at - self.last_at > PAUSE_S
        self.last_at = max(self.last_at, at)
        self.open_associations[association] += 1

    def association_ended(self, association: object, released: bool) -> None:
        self.irregular |= self.open_associations.pop(association) == 1 or not released

    @property
    def unsettled(self) -> bool:
        return self.irregular or bool(self.open_associations)

    def wait_s(self, rating: Rating, waits: Waits) -> float:
        """The first row that fits applies."""
        rows = (
            (rating is Rating.INSUFFICIENT, waits.insufficient_s),
            (self.paused, waits.paused_s),
            (rating is Rating.USABLE or self.unsettled, waits.irregular_s),
        )
        return next((wait_s for fits, wait_s in rows if fits), waits.complete_s)
