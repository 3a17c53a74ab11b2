"""`dicomnode replay`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dicomnode.errors import UsageError
from dicomnode.system.console import say, with_progress
from dicomnode.system.options import Config, Device, Exit, Models

if TYPE_CHECKING:
    from dicomnode.cohort.replay import CaseResult
    from dicomnode.imaging.study import Study
    from dicomnode.pipeline import BaseFindings, Pipeline
    from dicomnode.settings.model import Settings

Finder = Callable[["Study"], "BaseFindings"]

_DEFAULT_TIMEOUT_S = 120


def replay(
    cases: Annotated[Path, typer.Argument(help="A folder with one subfolder or zip for each study.")],
    baseline: Annotated[Path, typer.Option(help="A folder with one <case>.json, a findings.json, for each case.")],
    update: Annotated[bool, typer.Option("--update", help="Write the baseline from today's findings.")] = False,
    junit: Annotated[Path | None, typer.Option(help="Also write the outcome as JUnit XML.")] = None,
    via: Annotated[
        str | None, typer.Option(metavar="AE@HOST:PORT", help="Check this installed node in place of the local code.")
    ] = None,
    listen: Annotated[
        int | None, typer.Option(metavar="PORT", min=1, max=65535, help="With --via: the port of the node's replay_to.")
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(min=0, help="With --via: seconds to wait for each report.", show_default=str(_DEFAULT_TIMEOUT_S)),
    ] = None,
    config: Config = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Run recorded studies and compare their findings with a baseline. Exits 1 on a change.

    Each change is printed with its size and its tolerance. docs/researcher/replay.md lists the tolerances.
    """
    from dicomnode.cohort.junit import write_junit
    from dicomnode.cohort.replay import Replay, find_cases
    from dicomnode.pipeline import load_pipeline
    from dicomnode.settings.model import load_settings

    if (via is None) != (listen is None):
        raise UsageError("--via and --listen go together")
    if via and (models or device):
        raise UsageError("--models and --device cannot go with --via, because the installed node uses its own")
    if not via and timeout is not None:
        raise UsageError("--timeout needs --via")
    settings = load_settings(config, models=models, device=device)
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    paths = find_cases(cases, baseline)

    timeout_s = _DEFAULT_TIMEOUT_S if timeout is None else timeout
    finder = _installed_node(via, listen, pipeline, timeout_s) if via and listen else _local_code(settings)
    results = []
    with finder as find:
        comparison = Replay(pipeline, find, baseline, update)
        for name, path in with_progress(list(paths.items()), "Replaying"):
            results.append(comparison.run_case(name, path))
            _show(results[-1], update)
    for missing in comparison.missing_cases(list(paths)):
        _show(missing, update)
        if not update:
            results.append(missing)

    if junit:
        write_junit(results, junit)
    changed = sum(bool(result.changes) for result in results)
    failed = sum(bool(result.error) for result in results)
    if update:
        say(f"Wrote {len(results) - failed} baselines to {baseline}: {changed} changed, {failed} failed")
    else:
        say(f"{len(results) - changed - failed} unchanged, {changed} changed, {failed} failed")
    if failed or (changed and not update):
        raise typer.Exit(Exit.FAULT)


@contextmanager
def _local_code(settings: "Settings") -> Iterator[Finder]:
    """The default outputs are encoded too, so that a fault in an encoder shows as a change."""
    from dicomnode.processing.processor import Processor

    processor = Processor(settings)
    yield lambda study: processor.process(study).findings


@contextmanager
def _installed_node(via: str, port: int, pipeline: "Pipeline[Any]", timeout_s: float) -> Iterator[Finder]:
    from dicomnode.cohort.installed_node import InstalledNode, address_towards
    from dicomnode.network.round_trip import Inbox
    from dicomnode.settings.peers import REPLAY_TITLE, parse_peer

    node = parse_peer(via, "--via")
    with Inbox(REPLAY_TITLE, (address_towards(node), port)) as inbox:
        yield InstalledNode(node, inbox, pipeline, timeout_s).find


def _show(result: "CaseResult", update: bool) -> None:
    if result.error:
        verdict = f"FAILED: {result.error}"
    elif update:
        verdict = "written"
    else:
        verdict = "CHANGED" if result.changes else "ok"
    say(f"{result.name}: {verdict}", *(f"    {change}" for change in result.changes))
