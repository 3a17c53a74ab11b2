"""A reader's whole path on real studies: from C-STORE, through the page in a real browser, to a real Orthanc."""

import csv
import io
import json
import re
from dataclasses import dataclass

import numpy as np
import pytest
from matplotlib.path import Path as Polygon
from pydicom import Dataset

from dicomnode.node.storage import database, queries
from dicomnode.pipeline import load_pipeline
from dicomnode.review import Outline, Viewer
from dicomnode.settings.model import load_settings
from tests.support import release
from tests.support.browser import windows
from tests.support.browser_reader import Reader
from tests.support.processes import QUICK, Node, dicomnode, toy_node, until
from tests.support.servers import Orthanc, certificates, toml_table
from tests.support.studies import (
    as_new_study,
    changed,
    read_folder,
    repeated,
    segment_points,
    series,
    small_study,
    with_pixels,
)

pytestmark = pytest.mark.slow

PASSWORD = "a long enough phrase"
MARKUP = "<img src=x onerror=alert(1)>"
# For each browser: a study, and the side of the patient on which the reader adds a target.
STUDIES = {"chromium": ("ProstateX-0000", "left"), "firefox": ("ProstateX-0002", "right")}
DRAFT = "fetch(document.getElementById('reading').dataset.url + '/draft').then((answer) => answer.json())"


@dataclass
class Opened:
    """A study at the node, with what the test knows about it."""

    images: list[Dataset]
    url: str
    viewer: Viewer
    gland_centre_lps_mm: np.ndarray

    @property
    def uid(self):
        return self.images[0].StudyInstanceUID

    def images_of(self, key):
        (number,) = (image.series_number for image in self.viewer.images if image.key == key)
        return series(self.images, number)


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("pacs")) as running:
        yield running


def held_node(folder, orthanc):
    destination = f'name = "PACS"\naddress = "{orthanc.address}"\nrelease = "held"\noutputs = ["seg", "sr", "rtstruct"]'
    return Node(folder, f"{QUICK}[[destinations]]\n{destination}")


@pytest.fixture(scope="module")
def node(data, tmp_path_factory, orthanc):
    with held_node(tmp_path_factory.mktemp("node"), orthanc) as running:
        yield running


@pytest.fixture(scope="module")
def chromium():
    with windows("chromium") as open_window:
        yield open_window


@pytest.fixture(scope="module")
def firefox():
    with windows("firefox") as open_window:
        yield open_window


@pytest.fixture
def new_reader(request):
    """Opens windows in the test's browser. No script may fail in any of them."""
    open_window = request.getfixturevalue(getattr(request, "param", "chromium"))
    readers = []

    def new():
        readers.append(Reader(open_window()))
        return readers[-1]

    yield new
    for reader in readers:
        reader.window.close()
        assert reader.window.errors == []


in_each_browser = pytest.mark.parametrize("new_reader", STUDIES, indirect=True)


def axial_images(data, name):
    folders = [folder for folder in (data / "studies" / name).iterdir() if re.search("t2_tse_tra|diff", folder.name)]
    return as_new_study([image for folder in folders for image in read_folder(folder)])


def opened(node, images):
    study_id = node.outcome(images[0].StudyInstanceUID)["id"]
    with database.existing(load_settings(node.config)) as engine, engine.connect() as connection:
        result = queries.current_of(queries.results_of(connection, study_id))
    pipeline = load_pipeline("prostate", {})
    analysis = pipeline.restore((node.data_dir / "results" / str(result.id) / "analysis.bin").read_bytes())
    gland = pipeline.masks(analysis)["gland"]
    centre = gland.grid.to_lps(np.argwhere(gland.voxels).mean(axis=0))
    return Opened(images, f"{node.url}/studies/{study_id}", pipeline.viewer(analysis), centre)


def voxel_beside_the_middle(study, side):
    offset_mm = [12 if side == "left" else -12, -4, 0]
    return np.rint(study.viewer.grid.to_index(study.gland_centre_lps_mm + offset_mm)).astype(int)


def add_target(reader, study, voxel):
    reader.scroll_to(voxel[0])
    reader.click("[data-tool=add]")
    at = reader.on_screen("t2", study.viewer, study.viewer.grid.to_lps(voxel))
    reader.window.click(*at)
    reader.wait_for("#added_1.selected")
    reader.wait_for_report()
    return at


def pixel_at(images, point_lps_mm):
    """The image and its stored value at a point, from the DICOM headers alone."""
    across, down = np.reshape(images[0].ImageOrientationPatient, (2, 3)).astype(float)
    offsets = [point_lps_mm - np.array(image.ImagePositionPatient, float) for image in images]
    nearest = int(np.argmin(np.abs(np.array(offsets) @ np.cross(across, down))))
    row, column = np.rint(offsets[nearest] @ np.array([down, across]).T / np.array(images[0].PixelSpacing, float))
    return images[nearest], images[nearest].pixel_array[int(row), int(column)]


def likeness(reader, panel, study, points_lps_mm, places):
    """How well the greys at places on the screen follow the T2's own pixels at these points."""
    reader.drawn()
    box = reader.box(f"[data-panel={panel}] canvas")
    inside = json.dumps([[int(x - box["x"]), int(y - box["y"])] for x, y in places])
    context = f"document.querySelector('[data-panel={panel}] canvas').getContext('2d')"
    greys = reader.window.evaluate(f"{inside}.map(([x, y]) => {context}.getImageData(x, y, 1, 1).data[0])")
    t2 = study.images_of("t2")
    return np.corrcoef(greys, [pixel_at(t2, point)[1] for point in points_lps_mm])[0, 1]


def check_images_are_shown_truly(reader, study, voxel):
    viewer = study.viewer
    grid = viewer.grid
    reader.scroll_to(voxel[0])
    point = grid.to_lps(voxel)
    at = reader.on_screen("t2", viewer, point)
    reader.window.click(*at)
    image, _ = pixel_at(study.images_of("t2"), point)
    assert reader.caption("t2", "image") == f"Series {image.SeriesNumber} · Image {image.InstanceNumber}"
    adc = viewer.images[1].volume
    nearest = np.rint(adc.grid.to_index(point)).astype(int)
    around = adc.voxels[nearest[0], nearest[1] - 1 : nearest[1] + 2, nearest[2] - 1 : nearest[2] + 2]
    assert np.abs(around - float(reader.caption("adc", "value").split()[0])).min() < 0.6

    reader.window.press("o")
    random = np.random.default_rng(0)
    for panel, fixed_axis in (("coronal", 1), ("sagittal", 2), ("t2", 0)):
        steps = np.rint(random.uniform(-22, 22, (150, 3)) / grid.spacing_mm)
        voxels = np.rint(grid.to_index(viewer.centre_lps_mm)) + steps
        voxels[:, fixed_axis] = voxel[fixed_axis]
        points = grid.to_lps(voxels.clip(0, np.array(grid.shape) - 1))
        assert likeness(reader, panel, study, points, reader.on_screen(panel, viewer, points)) > 0.85, panel
    middle = np.array(reader.middle("[data-panel=t2] canvas"))
    zoomed_and_panned = (reader.on_screen("t2", viewer, points) - middle) * 1.25 + middle + [20, 10]
    reader.click("[data-command=zoom-in]")
    reader.window.press("p")
    reader.window.drag([at, (at[0] + 20, at[1] + 10)])
    assert likeness(reader, "t2", study, points, zoomed_and_panned) > 0.85
    reader.window.type("wo")

    loaded = "performance.getEntriesByType('resource').filter((entry) => !entry.name.endsWith('/state')).length"
    requests_before = reader.window.evaluate(loaded)
    reader.window.wheel(*at, 120)
    until(lambda: int(reader.property("#slice", "value")) == voxel[0] - 1)
    window_before = reader.caption("t2", "window")
    reader.window.drag([at, (at[0] + 20, at[1]), (at[0] + 60, at[1])])
    assert reader.caption("t2", "window") != window_before
    reader.window.press("r")
    assert reader.caption("t2", "window") == window_before
    assert reader.window.evaluate(loaded) == requests_before


def drawn_mask(reader, study):
    outline = reader.window.evaluate(DRAFT)["content"]["review"]["outlines"]["added_1"]
    return Outline(**outline).mask(study.viewer.grid.shape)


def within_contours(contours, grid):
    mask = np.zeros(grid.shape, bool)
    pixels = np.argwhere(np.ones(grid.shape[1:]))
    for contour in contours:
        indices = grid.to_index(np.array(contour.ContourData, float).reshape(-1, 3))
        mask[round(indices[0, 0])] |= Polygon(indices[:, 1:]).contains_points(pixels).reshape(grid.shape[1:])
    return mask


def delivered(reader, orthanc, study):
    reader.wait_for("[data-progress=released]")
    until(lambda: reader.texts("#heading .state") == ["analysed", "delivered"])
    return {dataset.Modality: dataset for dataset in orthanc.datasets(study.uid)}


@in_each_browser
def test_an_added_scored_target_reaches_the_seg_the_sr_and_the_rtstruct(new_reader, node, orthanc, data):
    reader = new_reader()
    name, side = STUDIES[reader.window.name]
    images = axial_images(data, name)
    node.send(images)
    study = opened(node, images)
    grid = study.viewer.grid
    voxel = voxel_beside_the_middle(study, side)
    reader.enter_by_link(node)
    reader.open(study.url)
    reader.screenshot("opened")
    check_images_are_shown_truly(reader, study, voxel)

    x, y = add_target(reader, study, voxel)
    clicked = drawn_mask(reader, study)
    assert clicked[tuple(voxel)]
    assert side in reader.wait_for("#added_1 h2")
    measured_before = reader.wait_for("#added_1 dl")
    reader.window.press("b")
    reader.window.drag([(x, y), (x, y + 20), (x, y + 45)])
    reader.wait_for_report()
    brushed = drawn_mask(reader, study)
    assert set(np.argwhere(brushed & ~clicked)[:, 0]) == {voxel[0]}
    assert reader.wait_for("#added_1 dl") != measured_before
    reader.window.press("e")
    reader.window.drag([(x - 15, y), (x + 15, y)])
    reader.wait_for_report()
    assert not drawn_mask(reader, study)[tuple(voxel)]
    reader.window.press("Control", "z")
    reader.wait_for_report()
    assert np.array_equal(drawn_mask(reader, study), brushed)

    assert reader.property("#release-button", "disabled")
    for key, value in (("zone", "transition"), ("t2", 3), ("dwi", 5)):
        reader.score("added_1", key, value)
    assert reader.wait_for("#added_1 .badge") == "4"
    number = re.search(r"\d+", reader.wait_for("#added_1 h2"))[0]
    reader.screenshot("scored")
    reader.decide_all("rejected")
    reader.fill("[data-field=psa_ng_ml]", "16,2")
    reader.window.press("Enter")
    reader.wait_for_report()
    assert orthanc.instance_ids(study.uid) == []
    if reader.window.name == "chromium":
        reader.click("[data-action=copy]")
        reader.wait_for("[data-action=copy]", "Copied")
        copied = reader.window.evaluate("navigator.clipboard.readText()")
        assert f"Lesion {number}" in copied
        assert "REJECTED: Lesion 1" in copied
    reader.release("Dr Reader", clicks=2)
    objects = delivered(reader, orthanc, study)
    reader.screenshot("released")
    assert reader.texts("#alerts p") == []
    assert len(orthanc.instance_ids(study.uid)) == 3
    assert "revision 1" in reader.wait_for("#progress")

    in_seg = segment_points(objects["SEG"], f"Lesion {number}")
    assert {tuple(index) for index in np.rint(grid.to_index(in_seg))} == {
        tuple(index) for index in np.argwhere(brushed)
    }
    gland_x = segment_points(objects["SEG"], "Prostate")[:, 0].mean()
    assert (in_seg[:, 0].mean() > gland_x) == (side == "left")
    report = load_pipeline("prostate", {}).read_report(objects["SR"])
    (lesion,) = report.lesions
    assert (lesion.category, report.psa_ng_ml, report.review.reviewer) == (4, 16.2, "Dr Reader")
    assert lesion.sextants[0].startswith(side)
    regions = objects["RTSTRUCT"].StructureSetROISequence
    (region,) = (region for region in regions if region.ROIName.startswith("Lesion"))
    assert "PI-RADS 4" in f"{region.ROIName} {region.get('ROIDescription')}"
    (item,) = (item for item in objects["RTSTRUCT"].ROIContourSequence if item.ReferencedROINumber == region.ROINumber)
    enclosed = within_contours(item.ContourSequence, grid)
    # An RTSTRUCT leaves out specks and fills holes.
    assert (enclosed & brushed).sum() / (enclosed | brushed).sum() > 0.9
    rows = csv.DictReader(io.StringIO(reader.window.evaluate("fetch('/decisions.csv').then((file) => file.text())")))
    added = [row for row in rows if row["study_uid"] == study.uid and row["decision"] == "added"]
    assert [(row["reviewer"], row["revision"], row["reader_category"]) for row in added] == [("Dr Reader", "1", "4")]


@in_each_browser
def test_two_readers_a_late_series_a_restart_new_images_and_back(new_reader, node, orthanc, data):
    first = new_reader()
    second = new_reader()
    images = axial_images(data, STUDIES[first.window.name][0])
    node.send(images)
    study = opened(node, images)
    for reader, name in ((second, "Second"), (first, "First")):
        reader.enter_by_link(node)
        reader.open(study.url)
        reader.fill("#reviewer", name)
    first.decide_all("accepted")

    second.wait_for("#alerts", "First has changed this draft")
    second.screenshot("changed-by-another")
    assert second.property("#report", "inert")
    second.click("#alerts button")
    second.wait_for("#lesion_1 [data-decision=accepted][aria-pressed=true]")
    second.edit("#lesion_1 [data-decision=rejected]")
    second.window.goto("about:blank")
    first.release()
    first.wait_for("#alerts", "Second has changed this draft")
    first.click("#alerts button")
    first.wait_for("#lesion_1.rejected")

    first.window.evaluate("window.wasNotReloaded = true")
    slice_before = first.property("#slice", "value")
    node.send(repeated(study.images_of("t2")[:1], 99, SeriesDescription="localizer"))
    node.outcome(study.uid)
    node.kill()
    first.fill("[data-field=psa_ng_ml]", "7")
    first.wait_for("#alerts", "Not saved")
    node.start()
    first.wait_for_report()
    first.wait_for("#release-button:enabled")
    assert first.window.evaluate("window.wasNotReloaded")
    assert first.property("#slice", "value") == slice_before
    content = first.window.evaluate(DRAFT)["content"]
    assert (content["typed"], content["review"]["rejected"]) == ({"psa_ng_ml": "7"}, ["lesion_1"])

    second.open(study.url)
    first.click("a.home")
    first.wait_for(".studies")
    node.send(with_pixels(study.images_of("adc"), lambda pixels: pixels + 1))
    second.wait_for("#alerts", "new analysis")
    assert second.property("#report", "inert")
    first.window.back()
    first.wait_for("#notices", "each finding needs a new decision")
    first.screenshot("new-analysis")
    assert first.texts("#report [aria-pressed=true]") == []
    assert first.property("[data-field=psa_ng_ml]", "value") == "7"
    assert first.property("#release-button", "disabled")
    assert orthanc.instance_ids(study.uid) == []


def test_a_study_that_release_0_1_0_left_held_is_reviewed_in_this_page(new_reader, orthanc, data, tmp_path):
    images = axial_images(data, "ProstateX-0000")
    node = held_node(tmp_path, orthanc)
    environment = node.environment
    node.environment = release.environment()
    with node:
        node.send(images)
        until(lambda: "Study 1: analysed" in node.log.read_text())
    node.environment = environment
    with node:
        study = opened(node, images)
        reader = new_reader()
        reader.enter_by_link(node)
        reader.open(study.url)
        voxel = voxel_beside_the_middle(study, "left")
        add_target(reader, study, voxel)
        reader.score("added_1", "category", 5)
        number = re.search(r"\d+", reader.wait_for("#added_1 h2"))[0]
        reader.screenshot("from-0.1.0")
        reader.decide_all("accepted")
        reader.release("Dr Reader")
        objects = delivered(reader, orthanc, study)
    distances_mm = np.linalg.norm(
        segment_points(objects["SEG"], f"Lesion {number}") - study.viewer.grid.to_lps(voxel), axis=1
    )
    assert distances_mm.min() < 0.1
    assert load_pipeline("prostate", {}).read_report(objects["SR"]).category == 5


def test_a_login_over_tls_a_list_that_updates_itself_and_confirming_a_patient(new_reader, pacs, tmp_path):
    login = dicomnode("password", "admin", stdin=PASSWORD).stdout
    tls = {key: path for key, path in certificates(tmp_path / "tls").items() if key != "ca"}
    long_name = f"{MARKUP}^{'Wolfeschlegelsteinhausen' * 3}"[:64]
    images, uid = small_study(AccessionNumber="A/17?#%", PatientName=long_name)
    with toy_node(tmp_path, pacs.port, web=f"tls = {toml_table(tls)}\n[web.users]\n{login}") as node:
        node.send(images)
        node.outcome(uid)
        reader = new_reader()
        reader.window.goto(f"{node.url.replace('http', 'https')}/accession/A%2F17%3F%23%25")
        reader.screenshot("login")
        reader.log_in("admin", PASSWORD)
        assert reader.wait_for("#heading h1").startswith(MARKUP)
        reader.wait_for("#headline", "Mean signal")

        reader.click("a.home")
        reader.wait_for("#study-1")
        node.send(changed(images, PatientID="corrected"))
        reader.wait_for("#study-1", "patient changed")
        reader.screenshot("worklist")
        reader.click("#study-1 a")
        reader.wait_for_report()
        reader.screenshot("patient-changed")
        reader.window.resize(360, 700)
        for selector in ("#heading .states", "[data-request=confirm]"):
            assert reader.property(selector, "getBoundingClientRect().right") <= 360
        reader.click("[data-request=confirm]", count=2)
        reader.wait_for("#alerts", "The new Patient ID is confirmed")
        until(lambda: pacs.received[-1].PatientID == "corrected")
        reader.click("#alerts button")
        reader.wait_for("#heading .states", "delivered")
        reader.wait_for("#release-button:enabled")
        reader.click("#withdraw")
        reader.wait_for("#already-sent", pacs.received[-1].SeriesInstanceUID)
        reader.screenshot("withdrawn")
    assert "Wolfe" not in node.log.read_text()
