"""How long a study must be quiet. DICOM has no end-of-study signal, so the way it arrives has to tell."""

from collections import Counter
from dataclasses import dataclass, field

from dicomnode.choice import Rating
from dicomnode.settings.peers import Waits

PAUSE_S = 60


@dataclass
class ArrivalPattern:
    """How a study's images have come since its last outcome."""

    last_at: float
    paused: bool = False
    """A new image came after a long pause, as from a scanner in mid-exam."""
    irregular: bool = False
    """An association was aborted, or carried a single image."""
    open_associations: Counter[object] = field(default_factory=Counter)
    """How many images each has brought."""

    def image_arrived(self, association: object, at: float, is_new: bool) -> None:
        """Any image restarts the wait, also a repeat."""
        if is_new and at - self.last_at > PAUSE_S:
            self.paused = True
        self.last_at = max(self.last_at, at)
        self.open_associations[association] += 1

    def association_ended(self, association: object, released: bool) -> None:
        """For an association that brought images of this study."""
        image_count = self.open_associations.pop(association)
        if image_count == 1 or not released:
            self.irregular = True

    @property
    def unsettled(self) -> bool:
        """Whether more images may well be on their way."""
        return self.irregular or bool(self.open_associations)

    def wait_s(self, rating: Rating, waits: Waits) -> float:
        """How long the study must be quiet."""
        if rating is Rating.INSUFFICIENT:
            return waits.insufficient_s
        if self.paused:
            return waits.paused_s
        if rating is Rating.USABLE or self.unsettled:
            return waits.irregular_s
        return waits.complete_s
