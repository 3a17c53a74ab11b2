"""The checks of `dicomnode doctor`. None stores or sends a result."""

import os
import shutil
import socket
import ssl
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from pydicom.uid import UID, ExplicitVRLittleEndian
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from dicomnode.errors import NodeError
from dicomnode.network.answers import CONNECT_TIMEOUT_S
from dicomnode.network.sender import associated
from dicomnode.network.tls import server_context
from dicomnode.network.transports import http_client, stow_endpoint, tls_towards
from dicomnode.node.admin.status import read_status
from dicomnode.node.routing import Route, Routes
from dicomnode.node.storage import database
from dicomnode.node.storage.data_folder import DataFolder
from dicomnode.pipeline import Pipeline, load_pipeline
from dicomnode.processing.processor import ProcessingRequest, Processor
from dicomnode.processing.report_text import read_template, report_text
from dicomnode.settings.model import Settings


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], str]
    """Says what it found, or raises NodeError."""
    fix: str


def checks(settings: Settings) -> Iterator[Check]:
    pipeline = load_pipeline(settings.pipeline, settings.analysis)
    routes = Routes(settings, pipeline.outputs)
    yield Check("Settings", partial(_settings, settings, routes), "Correct the key that is named.")
    yield Check(
        "Data folder", partial(_folder, settings), "Give data_dir to the service's user alone: chown, then chmod 700."
    )
    yield Check("Disk", partial(_disk, settings), "Free some space, or lower retention_days.")
    yield Check(
        "Database", partial(_database, settings), "Check database_url and its server, or start the node to migrate."
    )
    yield Check("Port", partial(_port, settings), "Stop the other program, or set another port or bind.")
    yield Check(
        "Models",
        partial(_models, settings),
        "Install the bundle again. For a GPU, install dicomnode[cuda] and a driver of version 580 or newer.",
    )
    for route in routes.by_name.values():
        fix = "Check its address, its firewall and its certificates"
        fix += f", and that it knows the calling title {settings.ae_title}." if route.destination.address else "."
        yield Check(f"Destination {route.destination.name}", partial(_destination, settings, pipeline, route), fix)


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
    if not os.access(nearest := _nearest_folder(settings), os.W_OK | os.X_OK) or not nearest.is_dir():
        raise NodeError(f"{nearest} is not a folder that this user can write to")
    if not DataFolder(settings.data_dir).spool.exists():
        return f"{settings.data_dir} will be set up at the first start"
    DataFolder(settings.data_dir).require_existing()
    folder = DataFolder(settings.data_dir)
    for path in (folder.spool, folder.results, folder.database) if folder.root.stat().st_mode & 0o077 else ():
        if path.exists() and path.stat().st_mode & 0o077:
            raise NodeError(f"other users can open {path}")
    return f"{settings.data_dir} is private"


def _disk(settings: Settings) -> str:
    free_mb = shutil.disk_usage(_nearest_folder(settings)).free >> 20
    if free_mb <= settings.min_free_mb:
        raise NodeError(f"{free_mb} MB is free, less than min_free_mb, so images are refused")
    return f"{free_mb / 1024:.1f} GB is free"


def _database(settings: Settings) -> str:
    first_start = "it will be set up at the first start"
    if settings.database_url is None and not DataFolder(settings.data_dir).database.exists():
        return first_start
    with database.existing(settings) as engine:
        if database.format_version(engine) is None:
            return first_start
        database.require_current_format(engine)
        found = read_status(engine, 1)
    count, pending = sum(found["counts"].values()), found["pending_deliveries"]
    return f"{count} studies, {pending} deliveries pending, {len(found['workers'])} workers"


def _port(settings: Settings) -> str:
    if DataFolder(settings.data_dir).is_claimed():
        return "the node is running"
    try:
        family = socket.AF_INET6 if settings.bind.version == 6 else socket.AF_INET
        socket.create_server((str(settings.bind), settings.port), family=family).close()
    except OSError as error:
        raise NodeError(
            f"cannot listen on {settings.bind} port {settings.port}: {os.strerror(error.errno or 0)}"
        ) from error
    return f"{settings.port} is free; no node is running on this data folder"


def _models(settings: Settings) -> str:
    processor = Processor(settings)
    analyser, study = processor.analyser, processor.demo_study()
    found = f"they load, and run on {analyser.runs_on}"
    if study is None:
        return found
    processor.process(study, ProcessingRequest(outputs=()))
    before, findings = analyser.network_seconds, processor.process(study, ProcessingRequest(outputs=())).findings
    found += f"; the networks take {1000 * (analyser.network_seconds - before):.0f} ms on the demo study"
    if analyser.runs_on.startswith("the GPU"):
        on_cpu = (
            Processor(settings.model_copy(update={"device": "cpu"}))
            .process(study, ProcessingRequest(outputs=()))
            .findings
        )
        if changes := processor.pipeline.compare(on_cpu, findings):
            raise NodeError(f"the GPU's findings differ from the CPU's: {changes[0]}; set device = \"cpu\"")
        found += ", and agree with the CPU"
    if "template failed" in (text := report_text(processor.pipeline, findings, settings.report_template)):
        raise NodeError(f"report_template: {text.splitlines()[-1]}")
    return found


def _destination(settings: Settings, pipeline: Pipeline[Any], route: Route) -> str:
    destination, tls = route.destination, tls_towards(route.destination)
    if peer := destination.address:
        _connect(peer.host, peer.port, tls)
        needed = {name: pipeline.outputs[name].sop_classes[0] for name in route.outputs}
        kinds = [(sop_class, ExplicitVRLittleEndian) for sop_class in (Verification, *needed.values())]
        with associated(peer, settings.ae_title, kinds, tls) as association:
            accepted = {context.abstract_syntax for context in association.accepted_contexts}
            if Verification in accepted and association.send_c_echo().get("Status") != 0:
                raise NodeError("it does not answer C-ECHO")
        if refused := [f"{UID(one).name} ({name})" for name, one in needed.items() if one not in accepted]:
            raise NodeError(
                f"it does not accept {', '.join(refused)}; enable that there, or leave it out of its outputs"
            )
        return f"it accepts {', '.join(route.outputs)}; release is {route.release}"
    assert destination.url is not None
    _connect((destination.url.host or "").strip("[]"), destination.url.port or 0, tls)
    if destination.stow_url:
        try:
            with http_client(destination) as client:
                # A search that matches nothing proves the path and the login.
                response = client.get(stow_endpoint(str(destination.url)), params={"StudyInstanceUID": "2.25.0"})
        except httpx.HTTPError as error:
            raise NodeError(f"it does not answer: {error}") from error
        if response.status_code in (401, 403, 404) or response.is_redirect:
            raise NodeError(f"it answered with HTTP {response.status_code}; check stow_url and authorization")
    return f"it is reachable; release is {route.release}"


def _connect(host: str, port: int, tls: ssl.SSLContext | None) -> None:
    """pynetdicom does not say why a connection failed."""
    try:
        with socket.create_connection((host, port), CONNECT_TIMEOUT_S) as connection:
            if tls:
                tls.wrap_socket(connection, server_hostname=host).close()
    except (OSError, UnicodeError) as error:
        raise NodeError(f"cannot connect to {host} port {port}: {getattr(error, 'strerror', None) or error}") from error
