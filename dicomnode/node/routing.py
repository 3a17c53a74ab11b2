"""Which outputs go to which destination, and whether a reader has to release them first."""

from collections.abc import Mapping
from dataclasses import dataclass

from dicomnode.outputs import Output, selected
from dicomnode.settings.model import Settings
from dicomnode.settings.peers import Destination, Release

WEBHOOK_OUTPUT = "webhook"


@dataclass(frozen=True)
class Route:
    destination: Destination
    outputs: list[str]
    release: Release

    @classmethod
    def to(cls, destination: Destination, offered: Mapping[str, Output]) -> "Route":
        if destination.webhook_url:
            return cls(destination, [WEBHOOK_OUTPUT], destination.release or Release.AUTOMATIC)
        outputs = selected(offered, destination.outputs, f"destinations.{destination.name}.outputs")
        for_treatment = any(offered[name].guides_treatment for name in outputs)
        return cls(destination, outputs, destination.release or (Release.HELD if for_treatment else Release.AUTOMATIC))


class Routes:
    def __init__(self, settings: Settings, offered: Mapping[str, Output]) -> None:
        self._offered = offered
        self.listed = [Route.to(destination, offered) for destination in settings.all_destinations]
        self._live = [route for route in self.listed if route.release is not Release.OFF]
        self._replay = [Route.to(Destination.automatic(settings.replay_to), offered)] if settings.replay_to else []

    @property
    def by_name(self) -> dict[str, Route]:
        return {route.destination.name: route for route in (*self._live, *self._replay)}

    def for_study(self, caller: str, replay: bool) -> list[Route]:
        live = [route for route in self._live if caller in (route.destination.callers or [caller])]
        return self._replay if replay else live

    def outputs_for(self, caller: str, replay: bool) -> list[str]:
        """The defaults are always written, as the record of what the node found."""
        wanted = {name for route in self.for_study(caller, replay) for name in route.outputs}
        return [name for name, output in self._offered.items() if output.default or name in wanted]
