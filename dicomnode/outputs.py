"""The kinds of object that a pipeline can write, and which of them a site has asked for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from dicomnode.errors import UsageError
from dicomnode.settings.model import SeriesLabel


@dataclass(frozen=True)
class Output:
    sop_classes: tuple[str, ...]
    series_number: int | None = None
    """None for source images that are passed on unchanged."""
    description: str = ""
    default: bool = True
    guides_treatment: bool = False
    """A destination that takes it is held for review, unless its settings say otherwise."""
    needs: tuple[str, ...] = ()
    """Outputs that it refers to. They are always written with it."""


def selected(offered: Mapping[str, Output], names: Iterable[str] | None, where: str) -> list[str]:
    """In the pipeline's order. None means the defaults."""
    if names is None:
        return [name for name, output in offered.items() if output.default]
    wanted = {name.strip().lower() for name in names}
    if unknown := sorted(wanted - offered.keys()):
        raise UsageError(f"{where}: there is no output '{unknown[0]}'; there are: {', '.join(offered)}")
    return [name for name in offered if name in wanted]


def relabelled(offered: Mapping[str, Output], labels: Mapping[str, SeriesLabel]) -> dict[str, Output]:
    own = {name: output for name, output in offered.items() if output.series_number}
    if unknown := sorted(labels.keys() - own.keys()):
        raise UsageError(f"series.{unknown[0]}: unknown key; there are: {', '.join(own)}")
    return dict(offered) | {
        name: replace(
            own[name],
            series_number=label.number or own[name].series_number,
            description=label.description or own[name].description,
        )
        for name, label in labels.items()
    }
