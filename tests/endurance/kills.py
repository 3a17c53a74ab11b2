"""SIGKILLs at random moments, while studies arrive and the destination goes up and down."""

import contextlib
import random
import threading
import time

from dicomnode.errors import NodeError
from dicomnode.network import sender
from tests.endurance.checks import assert_one_result_set, is_idle, spooled_pixels
from tests.support.processes import Node, until
from tests.support.servers import Orthanc, postgresql
from tests.support.studies import as_new_study, phantom


def _keep_sending(node, rng, stop, acknowledged, studies):
    """Like a scanner, it sends again only what was not acknowledged."""
    while not stop.is_set():
        remaining = as_new_study(phantom(), PatientID=f"P{len(studies)}")
        rng.shuffle(remaining)
        studies.append(remaining[0])
        while remaining:
            with (
                contextlib.suppress(NodeError),
                sender.associated(node.address, "SCANNER", map(sender.kind_of, remaining)) as link,
            ):
                while remaining and sender.store(link, remaining[-1]).outcome == "stored":
                    image = remaining.pop()
                    acknowledged[image.SOPInstanceUID] = hash(image.PixelData)
                    time.sleep(0.03)
            time.sleep(0.1)
        stop.wait(rng.uniform(0, 6))


def _go_up_and_down(orthanc, rng, stop):
    while not stop.wait(rng.uniform(3, 15)):
        orthanc.kill()
        stop.wait(rng.uniform(0, 6))
        orthanc.start()


def trial(folder, seed, kills, workers=0):
    rng, stop, acknowledged, studies = random.Random(seed), threading.Event(), {}, []
    with contextlib.ExitStack() as stack:
        orthanc = stack.enter_context(Orthanc(folder))
        shared = {"database_url": stack.enter_context(postgresql()), "worker_timeout_s": 5} if workers else {}
        node = stack.enter_context(Node(folder, "[waits]\nirregular_s = 3", send_to=[orthanc.address], **shared))
        services = [node, *(stack.enter_context(node.worker(number)) for number in range(workers))]
        threads = [
            threading.Thread(
                target=_keep_sending, args=(node, random.Random(seed + 1), stop, acknowledged, studies), daemon=True
            ),
            threading.Thread(target=_go_up_and_down, args=(orthanc, random.Random(seed + 2), stop), daemon=True),
        ]
        stack.callback(stop.set)
        for thread in threads:
            thread.start()
        for _ in range(kills):
            victim = rng.choice([node, *services])
            if rng.random() < 0.8:  # The others fall on a process that may still be starting.
                victim.wait_until_ready()
            time.sleep(rng.uniform(0, 2 if workers else 4))
            assert victim.process.poll() is None, victim.log.read_text()
            victim.kill()
            victim.start(wait=False)
        stop.set()
        for thread in threads:
            thread.join(300)
        until(lambda: is_idle(node, len(studies)), 300)

        assert len(acknowledged) == 66 * len(studies)
        assert spooled_pixels(node) == acknowledged
        for image in studies:
            assert_one_result_set(orthanc.datasets(image.StudyInstanceUID), image)
        logs = [service.log.read_text() for service in services]
        assert "Traceback" not in "".join(logs)
    by_workers = sum(log.count("is ready after") for log in logs[1:])
    return {"kills": kills, "images": len(acknowledged), "studies": len(studies), "analyses by workers": by_workers}
