"""`dicomnode replay`."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.cli.options import Config, Device, Exit, Models
from dicomnode.errors import UsageError
from dicomnode.system.console import say, with_progress

if TYPE_CHECKING:
    from dicomnode.cohort.replay import CaseResult
    from dicomnode.imaging.study import Study
    from dicomnode.pipeline import BaseFindings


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
    timeout: Annotated[float, typer.Option(min=0, help="With --via: seconds to wait for each report.")] = 120,
    config: Config = None,
    models: Models = None,
    device: Device = None,
) -> None:
    """Run recorded studies and compare their findings with a baseline. Exits 1 on a change.

    Each change is printed with its size and its tolerance. docs/researcher/replay.md lists the tolerances.
    """
    from dicomnode.cohort.replay import CaseResult, InstalledNode, address_towards, find_cases, replay_case, write_junit
    from dicomnode.network.round_trip import Inbox
    from dicomnode.pipeline import load_pipeline
    from dicomnode.processing.processor import Processor
    from dicomnode.settings.model import load_settings
    from dicomnode.settings.peers import REPLAY_TITLE, parse_peer

    if (via is None) != (listen is None):
        raise UsageError("--via and --listen go together")
    settings = load_settings(config, models=models, device=device)
    found = {name: path for name, path in find_cases(cases).items() if path.resolve() != baseline.resolve()}
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    find: Callable[[Study], BaseFindings]
    with ExitStack() as stack:
        if via and listen:
            node = parse_peer(via, "--via")
            inbox = stack.enter_context(Inbox(REPLAY_TITLE, (address_towards(node), listen)))
            find = InstalledNode(node, inbox, pipeline, timeout).find
        else:
            processor = Processor(settings)

            def find(study: "Study") -> "BaseFindings":
                return processor.process(study).findings

        results = []
        for name, path in with_progress(list(found.items()), "Replaying"):
            results.append(replay_case(name, path, baseline / f"{name}.json", pipeline, find, update))
            _show(results[-1], update)

    # A case that went missing would otherwise pass by not being run.
    for orphan in sorted(path for path in baseline.glob("*.json") if path.stem not in found):
        missing = CaseResult(orphan.stem, error=f"{orphan} has no case; restore the case or delete the baseline")
        _show(missing, update)
        results += [] if update else [missing]
    if junit:
        write_junit(results, junit)
    changed, failed = sum(bool(one.changes) for one in results), sum(bool(one.error) for one in results)
    if update:
        say(f"Wrote {len(results) - failed} baselines to {baseline}: {changed} changed, {failed} failed")
    else:
        say(f"{len(results) - changed - failed} unchanged, {changed} changed, {failed} failed")
    if failed or (changed and not update):
        raise typer.Exit(Exit.FAULT)


def _show(result: "CaseResult", update: bool) -> None:
    verdict = (
        f"FAILED: {result.error}" if result.error else "written" if update else "CHANGED" if result.changes else "ok"
    )
    say(f"{result.name}: {verdict}", *(f"    {change}" for change in result.changes))
