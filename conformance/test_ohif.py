"""The real OHIF viewer, over a real Orthanc, in headless Chromium."""

import io
import json
import os
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import cc3d
import numpy as np
import pytest
from PIL import Image

from dicomnode.imaging.files import read_studies
from dicomnode_prostate.pictures.diagram import CATEGORY_RGB
from dicomnode_prostate.wording import impression
from tests.support import needs
from tests.support.browser import chromium, screenshot
from tests.support.processes import until
from tests.support.servers import Orthanc

_SOURCE = {
    **dict.fromkeys(("qidoRoot", "wadoRoot"), "/dicom-web"),
    **dict.fromkeys(("imageRendering", "thumbnailRendering"), "wadors"),
    **{
        "name": "o",
        "enableStudyLazyLoad": True,
        "omitQuotationForMultipartRequest": True,
        "bulkDataURI": {"enabled": True},
    },
}
_CONFIG = {
    **{"routerBasename": "/", "extensions": [], "modes": [], "showStudyList": False, "defaultDataSourceName": "o"},
    "investigationalUseDialog": {"option": "never"},
    "dataSources": [
        {"namespace": "@ohif/extension-default.dataSourcesModule.dicomweb", "sourceName": "o", "configuration": _SOURCE}
    ],
}
# The shipped ones are set up for outside hosts.
_REPLACED = {"/app-config.js": f"window.config = {json.dumps(_CONFIG)};", "/init-service-worker.js": ""}
_VIEWPORT = "window.services.cornerstoneViewportService.getCornerstoneViewport('default')"


@contextmanager
def ohif(orthanc):
    folder = needs.file(
        "OHIF: set DICOMNODE_TEST_OHIF (see docs/reference/development.md)", os.environ.get("DICOMNODE_TEST_OHIF")
    )

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/dicom-web"):
                answer = orthanc.http.get(self.path, headers={key: self.headers[key] for key in ("Accept", "Host")})
                self.answer(answer.status_code, answer.headers.get("Content-Type", "text/plain"), answer.content)
            elif self.path in _REPLACED:
                self.answer(200, "text/javascript", _REPLACED[self.path].encode())
            else:
                self.path = "/index.html" if self.path.startswith("/viewer") else self.path
                super().do_GET()

        def answer(self, status, kind, body):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def shown(data, processor, tmp_path_factory):
    """A study with a cancer on the patient's right."""
    (study,) = read_studies(data / "studies" / "ProstateX-0000").studies
    result = processor.process(study)
    with Orthanc(tmp_path_factory.mktemp("ohif"), dicomweb=True) as orthanc, ohif(orthanc) as url, chromium() as page:
        orthanc.add(
            [
                *(one.open().read() for one in result.choice.inputs["t2"].instances),
                *(one.content for one in result.objects),
            ]
        )
        page.add_init_script("""localStorage.setItem("shownTours", '["basicViewerTour"]')""")
        yield partial(open_series, page, f"{url}/viewer?StudyInstanceUIDs={study.uid}"), result


def open_series(page, url, description):
    if page.url != url:
        page.goto(url)
        page.wait_for_function(f"window.services && {_VIEWPORT}?.getCurrentImageId()")
    page.locator('[data-cy^="study-browser-thumbnail"]', has_text=description).first.dblclick()
    return page


def pixels(page):
    return np.asarray(
        Image.open(io.BytesIO(page.locator('[data-cy="viewport-pane"]').first.screenshot())).convert("RGB"), int
    )


def lesion_colour(picture):
    """The largest patch of orange."""
    red, green, blue = np.moveaxis(picture, -1, 0)
    orange = (red - green > 30) & (red - blue > 40)
    return np.argwhere(cc3d.largest_k(orange, k=1)) if orange.any() else np.empty((0, 2))


def go_to_image(page, uid):
    find = f"{_VIEWPORT}?.getImageIds().findIndex(id => id.includes('{uid}/'))"
    page.wait_for_function(f"{find} >= 0")
    page.evaluate(f"{_VIEWPORT}.setImageIdIndex({find})")
    page.wait_for_timeout(700)


def test_the_summary_page_is_shown_in_colour(shown):
    page = shown[0]("AI prostate summary")
    banner = CATEGORY_RGB[shown[1].findings.category]
    until(lambda: (np.abs(pixels(page) - banner).max(axis=-1) < 4).mean() > 0.03)
    screenshot(page, "ohif-summary")


def test_the_overlay_shows_the_lesion_on_the_patients_right(shown):
    page, result = shown[0]("AI prostate outlines"), shown[1]
    name = f"overlay-{result.findings.lesions[0].image_number:03d}.dcm"
    go_to_image(page, next(one.reference.sop_instance_uid for one in result.objects if one.file_name == name))
    screenshot(page, "ohif-overlay")
    picture = pixels(page)[:-100]
    assert 0.35 < lesion_colour(picture)[:, 1].mean() / picture.shape[1] < 0.49


def test_the_sr_is_readable_text(shown):
    page = shown[0]("AI prostate report")
    page.get_by_text(impression(shown[1].findings)).wait_for()
    screenshot(page, "ohif-sr")
    text = page.locator('[data-cy="viewport-pane"]').first.inner_text()
    assert all(
        words in text
        for words in ("Right posteromedial middle peripheral zone", "Sextant left base", "not for diagnosis")
    )


def test_the_seg_lies_on_the_lesions_slices_and_side(shown):
    page, result = shown[0]("AI prostate SEG"), shown[1]
    page.locator('[data-cy="yes-hydrate-btn"]').click()
    page.wait_for_function("window.services.segmentationService.getSegmentationRepresentations('default').length")
    page.locator('[data-cy="panelSegmentation-btn"]').click()
    page.get_by_text("Lesion 1, right mid PZ").first.wait_for()
    t2, areas = result.choice.inputs["t2"], result.findings.mask_volumes["lesion_1"].voxels.sum(axis=(1, 2))
    first, last = np.flatnonzero(areas)[[0, -1]]
    for index in (first - 1, first, last, last + 1, areas.argmax()):
        go_to_image(page, t2.instances[index].header.sop_instance_uid)
        picture = pixels(page)
        screenshot(page, "ohif-seg")
        assert (len(lesion_colour(picture)) > 20) == (areas[index] > 0), index
    assert 0.35 < lesion_colour(picture)[:, 1].mean() / picture.shape[1] < 0.49
