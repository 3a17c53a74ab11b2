"""Many senders, many studies, and a large index."""

import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import sqlalchemy as sa

from benchmarks.measuring import family, seconds, status_field, study_folders, three_series
from dicomnode.network.round_trip import Inbox
from dicomnode.node.storage import database, queries
from dicomnode.node.storage import tables as index
from dicomnode.settings.model import load_settings
from dicomnode.web.secret import make_link
from tests.endurance.checks import assert_one_result_set, is_idle
from tests.support import needs
from tests.support.ports import free_port
from tests.support.processes import Node, until
from tests.support.servers import NO_DELAY, storescu
from tests.support.studies import as_new_study, phantom, write_study


def many_senders(folder, seed, senders, studies):
    """Each image has an association of its own. Even patients have their lesion on the left."""
    sides = [14.0 if number % 2 == 0 else -14.0 for number in range(studies)]
    own = [as_new_study(phantom(lesion_lps_mm=(x, 11.0, 0.0)), PatientID=f"P{n}") for n, x in enumerate(sides)]
    images = [image for study in own for image in study]
    random.Random(seed).shuffle(images)
    files = sorted(write_study(images, folder / "images").iterdir())
    with (
        Inbox("PACS", ("127.0.0.1", 0)) as pacs,
        Node(folder, "[waits]\nirregular_s = 8", send_to=[f"PACS@127.0.0.1:{pacs.port}"]) as node,
    ):
        with ThreadPoolExecutor(senders) as pool:
            took = seconds(lambda: list(pool.map(lambda file: storescu(node.port, file, "--required"), files)))
        until(lambda: is_idle(node, studies), 200)
    for (image, *_), x in zip(own, sides, strict=True):
        results = [one for one in pacs.received if one.StudyInstanceUID == image.StudyInstanceUID]
        assert_one_result_set(results, image)
        assert results[0].SegmentSequence[3].SegmentLabel.startswith(f"Lesion 1, {'left' if x > 0 else 'right'}")
    return {"senders": senders, "associations": len(files), "refused": 0, "seconds to send": round(took, 1)}


def _usage(pid):
    processes = family(pid)
    return {
        "MB": sum(status_field(one, "VmRSS") for one in processes) >> 10,
        "threads": sum(status_field(one, "Threads") for one in processes),
        "files": sum(len(list(Path(f"/proc/{one}/fd").iterdir())) for one in processes),
    }


def soak(folder, seed, studies):
    """The real studies in turn, under new UIDs, with retention at work."""
    originals, port, samples = (
        [three_series(one) for one in study_folders(needs.real_data() / "studies")],
        free_port(),
        {},
    )
    random.Random(seed).shuffle(originals)
    with (
        subprocess.Popen([needs.dcmtk("storescp"), "--ignore", str(port)], env=NO_DELAY) as sink,
        Node(folder, send_to=[f"SINK@127.0.0.1:{port}"], retention_days=0) as node,
    ):
        try:
            for count in range(1, studies + 1):
                node.send(as_new_study(originals[count % len(originals)]))
                while node.status(1)["counts"].get("waiting", 0) > 3:
                    time.sleep(0.3)
                if count % (studies // 5) == 0:
                    until(lambda count=count: is_idle(node, count))
                    samples[count] = _usage(node.process.pid)
            until(lambda: not any((node.data_dir / "spool").iterdir()))
        finally:
            sink.kill()
    first, *_, last = samples.values()
    assert last["MB"] <= 1.1 * first["MB"], samples
    assert last["threads"] <= first["threads"] + 4, samples
    assert last["files"] <= first["files"] + 8, samples
    return samples


def _multiply(engine, studies):
    """Copies the records of study 1, without its images."""
    with engine.begin() as connection:
        for table in (index.studies, index.results, index.deliveries, index.audit):
            rows = [dict(row) for row in connection.execute(sa.select(table)).mappings()]
            for start in range(2, studies + 1, 5000):
                numbers = range(start, min(start + 5000, studies + 1))
                connection.execute(sa.insert(table), [_copy(table, row, len(rows), n) for n in numbers for row in rows])


def _copy(table, row, count, number):
    links = {key: number for key in ("study_id", "result_id") if key in row}
    copied = row | links | {"id": row["id"] + count * (number - 1)}
    if table is index.results:
        copied["key"] = f"{number:032x}"
    if table is index.studies:
        identity = queries.storable(f"A{number}", f"P{number}", f"Name{number}^Test")
        copied |= vars(identity) | {"search": queries.search_text([identity])}
        copied |= {"uid": f"2.25.{number}", "kept": False, "last_arrival_at": row["last_arrival_at"] - 60 * number}
    return copied


def large_index(folder, seed, studies):
    """Gives seconds, for a person to judge: the slowest of three tries each."""
    with Inbox("PACS", ("127.0.0.1", 0)) as pacs, Node(folder, send_to=[f"PACS@127.0.0.1:{pacs.port}"]) as node:
        node.send(phantom())
        until(lambda: is_idle(node, 1))
        with database.existing(load_settings(node.config)) as engine:
            _multiply(engine, studies)
        some = random.Random(seed).randrange(2, studies)
        paths = [
            "/",
            "/?show=held",
            "/?show=problems",
            "/?q=nobody",
            f"/?page={studies // 50}",
            f"/accession/A{some}",
            "/metrics",
        ]
        paths += ["/studies/1", "/decisions.csv"]
        with httpx.Client(base_url=node.url, trust_env=False, follow_redirects=True) as client:
            client.get(make_link(node.data_dir))
            assert f"Name{some}, Test" in client.get("/", params={"q": f"name{some} p{some}"}).text
            actions = {path: lambda path=path: client.get(path).raise_for_status() for path in paths}
            actions["status"] = lambda: node.command("status")
            assert f"{studies} analysed" in actions["status"]().stdout
            return {name: round(max(seconds(action) for _ in range(3)), 2) for name, action in actions.items()}
