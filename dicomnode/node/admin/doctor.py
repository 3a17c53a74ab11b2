"""The checks of `dicomnode doctor`. None stores or sends a result."""

import os
import shutil
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from pydicom.uid import UID

from dicomnode import gpu
from dicomnode.errors import NodeError
from dicomnode.network.causes import describe_os_error
from dicomnode.network.probes import probe_http, refused_classes
from dicomnode.network.tls import server_context
from dicomnode.node.admin import checkup
from dicomnode.node.admin.status import read_status
from dicomnode.node.health import FaultKind
from dicomnode.node.routing import Route, Routes
from dicomnode.node.storage import database
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.pipeline import Pipeline, load_pipeline
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.processing.report_text import read_template, site_text
from dicomnode.settings.model import Settings

_OPEN_TO_OTHERS = 0o077
# The disk has a check of its own.
_SUBJECTS = {
    FaultKind.INDEX: "Database",
    FaultKind.STALLED: "Queue",
    FaultKind.QUEUE: "Queue",
    FaultKind.ASSOCIATIONS: "Callers",
}


class Verdict(StrEnum):
    """How a check went, as it is printed."""

    OK = "ok"
    WARNING = "note"
    FAULT = "FAULT"


class Finding(NamedTuple):
    """What one check found, and what to do unless all is well."""

    verdict: Verdict
    subject: str
    text: str
    fix: str = ""


@dataclass(frozen=True)
class _Check:
    subject: str
    describe: Callable[[], str]
    """Says what it found, or raises."""
    fix: str

    def run(self) -> Finding:
        try:
            return Finding(Verdict.OK, self.subject, self.describe())
        except NodeError as error:
            return Finding(Verdict.FAULT, self.subject, str(error), self.fix)
        except OSError as error:
            place = f" ({error.filename})" if error.filename else ""
            return Finding(Verdict.FAULT, self.subject, describe_os_error(error) + place, self.fix)


def examine(settings: Settings) -> Iterator[Finding]:
    """Runs the checks one after another."""
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    routes = Routes(settings, pipeline.outputs)
    yield _Check("Settings", partial(_settings, settings, routes), "Correct the key that is named.").run()
    fix = "Give data_dir to the service's user alone: chown, then chmod 700."
    yield _Check("Data folder", partial(_folder, settings), fix).run()
    yield _Check("Disk", partial(_disk, settings), "Free some space, or lower retention_days.").run()
    yield from _records(settings)
    yield _Check("Port", partial(_port, settings), "Stop the other program, or set another port or bind.").run()
    yield from _card(settings)
    fix = "Install the bundle again. For a GPU, install dicomnode[cuda] and a driver of version 580 or newer."
    yield _Check("Models", partial(_models, settings), fix).run()
    for route in routes.by_name.values():
        fix = "Check its address, its firewall and its certificates."
        if route.destination.address:
            fix += f" It must know the calling title {settings.ae_title}."
        yield _Check(
            f"Destination {route.destination.name}", partial(_destination, settings, pipeline, route), fix
        ).run()


def _settings(settings: Settings, routes: Routes) -> str:
    for where, tls in (("tls", settings.tls), ("web.tls", settings.web.tls)):
        if tls:
            server_context(tls, where)
    if settings.report_template:
        read_template(settings.report_template)
    reach = "this machine only" if settings.bind.is_loopback else f"{len(settings.callers)} listed callers"
    encryption = "with TLS" if settings.tls else "without TLS"
    return f"{settings.ae_title} takes {reach}, {encryption}; destinations: {len(routes.by_name)}"


def _nearest_folder(settings: Settings) -> Path:
    root = settings.data_dir.absolute()
    return next(folder for folder in (root, *root.parents) if folder.exists())


def _folder(settings: Settings) -> str:
    nearest = _nearest_folder(settings)
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise NodeError(f"{nearest} is not a folder that this user can write to")
    folder = DataFolder(settings.data_dir)
    if not folder.spool.exists():
        return f"{settings.data_dir} will be set up at the first start"
    folder.require_existing()
    if folder.root.stat().st_mode & _OPEN_TO_OTHERS:
        for path in (folder.spool, folder.results, folder.database):
            if path.exists() and path.stat().st_mode & _OPEN_TO_OTHERS:
                raise NodeError(f"other users can open {path}")
    return f"{settings.data_dir} is private"


def _disk(settings: Settings) -> str:
    free_mb = shutil.disk_usage(_nearest_folder(settings)).free >> 20
    if free_mb <= settings.min_free_mb:
        raise NodeError(f"{free_mb} MB is free, less than min_free_mb, so images are refused")
    return f"{free_mb / 1024:.1f} GB is free"


def _records(settings: Settings) -> Iterator[Finding]:
    """The index, the queue and the callers that were turned away."""
    faults = checkup.faults(settings)
    if not any(fault.kind is FaultKind.INDEX for fault in faults):
        fix = "Check database_url and its server, or start the node to migrate."
        yield _Check("Database", partial(_database, settings), fix).run()
    for fault in faults:
        if fault.kind is not FaultKind.DISK:
            yield Finding(Verdict.FAULT, _SUBJECTS[fault.kind], fault.what, fault.fix)


def _database(settings: Settings) -> str:
    first_start = "it will be set up at the first start"
    if settings.database_url is None and not DataFolder(settings.data_dir).database.exists():
        return first_start
    with database.existing(settings) as engine:
        if database.format_version(engine) is None:
            return first_start
        database.require_current_format(engine)
        status = read_status(engine, 1)
    study_count = sum(status.counts.values())
    return f"{study_count} studies, {status.pending_deliveries} deliveries pending, {len(status.workers)} workers"


def _port(settings: Settings) -> str:
    if DataFolder(settings.data_dir).is_claimed():
        return "the node is running"
    family = socket.AF_INET6 if settings.bind.version == 6 else socket.AF_INET
    try:
        socket.create_server((str(settings.bind), settings.port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise NodeError(f"cannot listen on {settings.bind} port {settings.port}: {cause}") from error
    return f"{settings.port} is free; no node is running on this data folder"


def _card(settings: Settings) -> Iterator[Finding]:
    """Nothing is said where there is no NVIDIA card, or where the settings ask for the CPU."""
    card = None if settings.device == "cpu" else gpu.find_card()
    if card is None:
        return
    if card.fault:
        verdict = Verdict.FAULT if settings.device == "cuda" else Verdict.WARNING
        yield Finding(verdict, "GPU", card.fault, 'Change the card or its driver, or set device = "cpu".')
    elif card.free_mib is not None and card.free_mib < gpu.MEMORY_PER_PROCESS_MIB:
        text = f"the {card.name} has {card.free_mib} MiB free, and a process needs {gpu.MEMORY_PER_PROCESS_MIB}"
        yield Finding(Verdict.WARNING, "GPU", text, "Stop what else uses the card. A running node is one of those.")
    else:
        yield Finding(Verdict.OK, "GPU", f"{card.name}, with driver {card.driver}")


def _models(settings: Settings) -> str:
    processor = Processor(settings)
    analyser = processor.analyser
    placement = analyser.placement
    found = f"they load, and run on {placement}" if placement else "they load"
    study = processor.demo_study()
    if study is None:
        return found
    findings_only = ProcessingRequest(outputs=())
    processor.process(study, findings_only)
    seconds_before = analyser.network_seconds
    findings = processor.process(study, findings_only).findings
    found += f"; the networks take {1000 * (analyser.network_seconds - seconds_before):.0f} ms on the demo study"
    if placement and placement.on_gpu:
        on_cpu = Processor(settings.model_copy(update={"device": "cpu"})).process(study, findings_only)
        changes = processor.pipeline.compare(on_cpu.findings, findings)
        if changes:
            raise NodeError(f"the GPU's findings differ from the CPU's: {changes[0]}; set device = \"cpu\"")
        found += ", and agree with the CPU"
    if settings.report_template:
        site_text(processor.pipeline, findings, settings.report_template)
    return found


def _destination(settings: Settings, pipeline: Pipeline[Any], route: Route) -> str:
    if route.destination.address is None:
        probe_http(route.destination)
        return f"it is reachable; release is {route.release}"
    classes = {name: pipeline.outputs[name].sop_classes[0] for name in route.outputs}
    refused = refused_classes(route.destination, settings.ae_title, classes.values())
    named = [f"{UID(sop_class).name} ({name})" for name, sop_class in classes.items() if sop_class in refused]
    if named:
        raise NodeError(f"it does not accept {', '.join(named)}; enable that there, or leave it out of its outputs")
    return f"it accepts {', '.join(route.outputs)}; release is {route.release}"
