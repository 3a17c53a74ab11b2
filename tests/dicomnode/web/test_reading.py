"""The page with a pipeline that has images: voxels, outlines from other programs, and earlier studies."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom.uid import generate_uid

from dicomnode.imaging.grid import Grid
from dicomnode.imaging.volume import Volume
from dicomnode.processing.processor import ProcessingRequest
from dicomnode.review import Viewer, ViewerImage
from dicomnode.web.viewer_data import describe_viewer, stored_voxels
from tests.support.bench import Bench
from tests.support.browser_client import HELD, Client
from tests.support.studies import (
    ADC,
    T2,
    as_new_study,
    changed,
    objects_of,
    phantom,
    series,
    study_of,
    with_pixels,
)

ADDED_SCORES = {"added_1": {"category": "4"}}


@given(st.integers(0, 2**32 - 1))
def test_the_browser_gets_each_voxels_true_value_at_its_true_place(seed):
    random = np.random.default_rng(seed)

    def image(shape):
        steps = np.linalg.qr(random.normal(size=(3, 3)))[0] * random.uniform(0.3, 4, (3, 1))
        voxels = random.uniform(-100, 4000, shape).astype(np.float32)
        return ViewerImage("key", "label", Volume(voxels, Grid(shape, random.normal(0, 50, 3), steps)), (0, 1))

    first = image((2, 3, 4))
    second = image((3, 5, 2))
    described = describe_viewer(Viewer((first, second), (0, 0, 0), (1, 2, 3), 80)).images[1]
    voxel = random.integers(0, 9, 3)
    own_index = np.array(described.from_grid) @ [*voxel, 1]
    assert second.volume.grid.to_lps(own_index) == pytest.approx(first.volume.grid.to_lps(voxel))
    stored = np.frombuffer(stored_voxels(second), "<u2").reshape(described.shape)
    assert stored * described.slope + described.intercept == pytest.approx(second.volume.voxels, abs=0.04)


@pytest.fixture
def bench(tmp_path, processor):
    held = Bench(tmp_path / "data", processor, **HELD)
    yield held
    held.stop()


def arrive(bench, datasets):
    bench.send(datasets)
    bench.wait(700)
    return bench.study["id"]


def add_target(tab):
    viewer = tab.client.ask("GET", f"{tab.url}/viewer").json()
    voxel = [round(index) for index in viewer["centre"]]
    outline = tab.client.ask("POST", f"{tab.url}/outline", voxel=voxel).raise_for_status().json()
    tab.save(outlines={"added_1": outline}, scores=ADDED_SCORES | {"lesion_1": {"category": "2"}}).raise_for_status()
    return outline


def foreign_seg(processor, datasets, label):
    """The node's own SEG of these images, as another program would save it with its lesion renamed."""
    seg = objects_of(processor.process(study_of(datasets), ProcessingRequest(("seg",))))["seg"]
    (segment,) = (item for item in seg.SegmentSequence if item.SegmentLabel.startswith("Lesion"))
    segment.SegmentLabel = label
    identity = {"SOPInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(), "SeriesDescription": "Mine"}
    return changed([seg], Manufacturer="Another", ManufacturerModelName="Viewer", **identity)


@pytest.mark.slow
def test_a_new_analysis_keeps_the_readers_targets_only_on_the_same_t2(bench):
    datasets = changed(phantom(), AdditionalPatientHistory="PSA 12.5 ng/ml")
    arrive(bench, datasets)
    client = Client.by_link(bench)
    tab = client.tab()
    assert "Use 12.5" in tab.text
    assert "PSA density" not in tab.text
    assert tab.save(outlines={"added_1": {"runs": [10**9, 1]}}).status_code == 409
    assert client.ask("POST", f"{tab.url}/outline", voxel=[999, 0, 0]).status_code == 409
    outline = add_target(tab)
    tab.save({"psa_ng_ml": "12.5"}, accepted=["lesion_1", "added_1"])
    assert "<mark>" in tab.shown["html"].partition("PSA density")[2]

    arrive(bench, with_pixels(series(datasets, ADC), lambda pixels: pixels + 1))
    assert "Accept or delete Lesion 2" in client.tab().text
    review = client.tab().review
    assert (review["outlines"], review["scores"], review["accepted"]) == ({"added_1": outline}, ADDED_SCORES, [])
    arrive(bench, with_pixels(series(datasets, T2), lambda pixels: pixels + 1))
    tab = client.tab()
    assert (tab.review["outlines"], tab.shown["content"]["typed"]) == ({}, {"psa_ng_ml": "12.5"})


@pytest.mark.slow
def test_a_seg_from_the_readers_own_viewer_becomes_a_draft_and_is_never_released_unseen(bench, processor):
    datasets = phantom()
    arrive(bench, datasets)
    client = Client.by_link(bench)
    before = client.tab()
    seg = foreign_seg(processor, datasets, "Target PI-RADS 5")
    arrive(bench, seg)
    assert (bench.analyses, bench.deliveries) == (1, {("chart", "held")})
    assert "outlines received" in client.get("/?show=held").text
    assert before.release().json()["kind"] == "draft_changed"

    tab = client.tab()
    assert "Another program may have made them" in tab.text
    assert (tab.review["accepted"], tab.review["rejected"]) == ([], [])
    assert tab.release().status_code == 409
    tab.accept_all()
    tab.release().raise_for_status()
    assert [lesion["category"] for lesion in bench.wait(1).findings["lesions"]] == [5]
    assert "outlines received" not in client.get("/").text

    released = tab.reload().review
    arrive(bench, foreign_seg(processor, datasets, "Target PI-RADS 3"))
    assert tab.reload().review == released
    assert "Use them in place of this draft" in tab.text
    tab.put(client.ask("GET", f"{tab.url}/draft/with-outlines").json()).raise_for_status()
    assert [scores["category"] for scores in tab.review["scores"].values()] == ["3"]

    arrive(bench, changed(seg, SOPInstanceUID=generate_uid(), FrameOfReferenceUID=generate_uid()))
    assert "cannot be used: the outlines belong to another frame of reference" in tab.reload().text


@pytest.mark.slow
def test_earlier_studies_are_the_same_mans_and_have_the_readers_findings(bench):
    """The studies are copies of one phantom, not serial exams."""

    def study(date, name, accession_number):
        return arrive(
            bench, as_new_study(phantom(), StudyDate=date, PatientName=name, AccessionNumber=accession_number)
        )

    client = Client.by_link(bench)
    earlier = client.tab(study("20200101", "Müller^Jo", "EARLIER"))
    earlier.save({"psa_ng_ml": "4"}, accepted=["lesion_1"], scores={"lesion_1": {"category": "2"}})
    earlier.release().raise_for_status()
    bench.wait(1)
    study("20210101", "Other^Jo", "NAMESAKE")
    text = client.tab(study("20220101", "MULLER^Jo^B", "NOW")).text
    listed = text.partition("Earlier studies")[2].partition("Report text")[0]
    assert listed.startswith(" 2020-01-01 EARLIER")
    assert all(words in listed for words in ("Gland volume", "density", "PI-RADS 2", "Change +0 mm"))
    assert "NAMESAKE" not in text
    assert "PRECISE" in text
    assert "PRECISE" not in earlier.reload().text

    for result_id in (1, 2):
        shutil.rmtree(bench.folder.result(result_id))
    without_folder = Client.by_link(bench).tab(bench.study["id"]).text.partition("Earlier studies")[2]
    assert all(words in without_folder for words in ("EARLIER", "density", "PI-RADS 2"))
    assert "Change +0 mm" not in without_folder
