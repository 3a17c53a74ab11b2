"""The kinds of object that a pipeline can write, and which of them a site has asked for."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dicomnode.errors import UsageError

if TYPE_CHECKING:
    from dicomnode.settings.model import SeriesLabel


@dataclass(frozen=True)
class Output:
    """One kind of object that a pipeline writes."""

    sop_classes: tuple[str, ...]
    series_number: int | None = None
    """None for source images that are passed on unchanged."""
    description: str = ""
    default: bool = True
    """It is written unless the settings name other outputs."""
    guides_treatment: bool = False
    """A destination that takes it is held for review, unless its settings say otherwise."""
    needs: tuple[str, ...] = ()
    """Outputs that it refers to. They are always written with it."""


def selected(offered: Mapping[str, Output], names: Iterable[str] | None, where: str) -> list[str]:
    """The named outputs, in the pipeline's order. None means the defaults. `where` names the setting in an error."""
    if names is None:
        return [name for name, output in offered.items() if output.default]
    wanted = {name.strip().lower() for name in names}
    unknown = sorted(wanted - offered.keys())
    if unknown:
        raise UsageError(f"{where}: there is no output '{unknown[0]}'; there are: {', '.join(offered)}")
    return [name for name in offered if name in wanted]


def relabelled(offered: Mapping[str, Output], labels: Mapping[str, "SeriesLabel"]) -> dict[str, Output]:
    """The outputs with a site's own series numbers and descriptions."""
    with_series = [name for name, output in offered.items() if output.series_number]
    outputs = dict(offered)
    for name, label in labels.items():
        if name not in with_series:
            raise UsageError(f"series.{name}: unknown key; there are: {', '.join(with_series)}")
        output = outputs[name]
        outputs[name] = replace(
            output,
            series_number=label.number or output.series_number,
            description=label.description or output.description,
        )
    return outputs
