"""Which outputs go to which destination, and whether a reader has to release them first."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from dicomnode.node.storage.manifest import WEBHOOK_OUTPUT
from dicomnode.outputs import Output, selected
from dicomnode.settings.model import Settings
from dicomnode.settings.peers import Destination, Release


@dataclass(frozen=True)
class Route:
    """A destination with the outputs and the release that apply to it."""

    destination: Destination
    outputs: list[str]
    release: Release

    @classmethod
    def to(cls, destination: Destination, offered: Mapping[str, Output]) -> "Route":
        """Fills in what the destination's settings leave open."""
        if destination.webhook_url:
            return cls(destination, [WEBHOOK_OUTPUT], destination.release or Release.AUTOMATIC)
        outputs = selected(offered, destination.outputs, f"destinations.{destination.name}.outputs")
        guides_treatment = any(offered[name].guides_treatment for name in outputs)
        default_release = Release.HELD if guides_treatment else Release.AUTOMATIC
        return cls(destination, outputs, destination.release or default_release)

    @property
    def name(self) -> str:
        return self.destination.name


class Routes:
    """All routes of a node. Raises UsageError for an output that the pipeline does not have."""

    def __init__(self, settings: Settings, offered: Mapping[str, Output]) -> None:
        self._offered = offered
        self.listed = [Route.to(destination, offered) for destination in settings.all_destinations]
        self._live = [route for route in self.listed if route.release is not Release.OFF]
        self._replay = [Route.to(Destination.automatic(settings.replay_to), offered)] if settings.replay_to else []
        self.by_name = {route.name: route for route in (*self._live, *self._replay)}
        """Those that are not off."""

    def is_off(self, name: str) -> bool:
        """Whether the settings list this destination, but turn it off."""
        return any(route.name == name and route.release is Release.OFF for route in self.listed)

    def for_study(self, caller: str, replay: bool) -> list[Route]:
        """The routes that a study from this caller takes."""
        if replay:
            return self._replay
        return [route for route in self._live if caller in (route.destination.callers or [caller])]

    def outputs_for(self, caller: str, replay: bool, also: Collection[str] = ()) -> list[str]:
        """The outputs to write. The defaults are always among them, as the record of what the node found."""
        wanted = {name for route in self.for_study(caller, replay) for name in route.outputs}
        return [name for name, output in self._offered.items() if output.default or name in wanted or name in also]
