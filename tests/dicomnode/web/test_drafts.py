"""Nobody releases what they did not see, and nothing wipes a reader's work. The toy has one item and one value."""

import shutil

import pytest

from tests.support.browser_client import Client, attribute, page_of
from tests.support.studies import changed, repeated, small_study, with_pixels


@pytest.fixture
def images(bench):
    datasets, _ = small_study()
    bench.send(datasets)
    bench.wait(60)
    return datasets


@pytest.fixture
def client(bench, images):
    return Client.by_link(bench)


def refusal(answer):
    assert answer.status_code == 409
    return answer.json()["kind"] or answer.json()["message"]


def test_nothing_is_accepted_by_default_and_a_release_needs_a_name_and_valid_values(bench, client):
    tab = client.tab(name=" ")
    assert refusal(tab.release()) == "Accept or reject Signal."
    tab.save({"weight_kg": "8o"}, accepted=["signal"])
    assert "must be a number" in refusal(tab.release())
    tab.save({"weight_kg": "80,5 kg"})
    assert refusal(tab.release()) == "name_needed"
    assert not bench.due
    tab.name = "Dr  Ng"
    tab.release().raise_for_status()
    assert (bench.wait(1).findings["weight_kg"], bench.findings["reviewer"]) == (80.5, "Dr Ng")


def test_saving_sends_nothing_and_the_first_release_is_revision_1(bench, client):
    tab = client.tab()
    for weight in range(70, 80):
        tab.save({"weight_kg": str(weight)}, accepted=["signal"]).raise_for_status()
    assert not bench.due
    tab.release()
    bench.wait(1)
    assert "Released by Reader as revision 1" in tab.reload().text


def test_the_draft_outlasts_a_restart_and_a_late_series(bench, client, images):
    client.tab().save({"weight_kg": "80"}, rejected=["signal"])
    bench.restart()
    bench.send(repeated(images, 9, SeriesDescription="localizer"))
    for seconds in (0.5, 60):
        bench.wait(seconds)
        tab = Client.by_link(bench).tab()
        assert (tab.shown["content"]["typed"], tab.review["rejected"]) == ({"weight_kg": "80"}, ["signal"])
    tab.release().raise_for_status()
    assert bench.wait(1).findings["rejected"] == ["signal"]


def test_old_ticks_never_reach_a_new_analysis_but_the_value_does(bench, client, images):
    old = client.tab()
    old.save({"weight_kg": "80"}, rejected=["signal"])
    bench.send(with_pixels(images, lambda pixels: pixels + 1))
    bench.now += 0.01
    bench.tick()
    assert old.release().status_code == 409
    bench.wait(60)
    assert [refusal(old.release()), refusal(old.save(rejected=[]))] == ["analysis_replaced"] * 2
    new = client.tab()
    assert (new.shown["content"]["typed"], new.review["rejected"]) == ({"weight_kg": "80"}, [])
    assert "each finding needs a new decision" in new.text
    old.url = new.url
    assert refusal(old.release()) == "draft_changed"
    assert bench.findings["reviewer"] is None


def test_a_value_does_not_pass_to_another_patient(bench, client, images):
    client.tab().save({"weight_kg": "80"})
    bench.send(changed(images, PatientID="another"))
    bench.wait(60)
    assert client.tab().shown["content"]["typed"] == {}


def test_two_readers_cannot_cross(bench, client):
    first = client.tab(name="First")
    first.accept_all()
    second = client.tab(name="Second")
    second.save(accepted=[], rejected=["signal"])
    for answer in (first.release(), first.save({"weight_kg": "80"})):
        assert refusal(answer) == "draft_changed"
        assert "Second has changed" in answer.json()["message"]
    assert not bench.due
    first.reload().release().raise_for_status()
    assert (bench.wait(1).findings["reviewer"], bench.findings["rejected"]) == ("First", ["signal"])


def test_a_save_whose_answer_was_lost_can_be_repeated(client):
    tab = client.tab()
    before = tab.shown
    tab.accept_all()
    tab.shown = before
    tab.accept_all()
    assert tab.review["accepted"] == ["signal"]


def test_a_double_click_makes_one_release_and_it_shows_only_once_it_is_made(bench, client):
    tab = client.tab()
    tab.accept_all()
    assert [tab.release().status_code, tab.release().status_code] == [200, 200]
    assert (len(bench.due), tab.reload().progress) == (1, "releasing")
    bench.wait(1)
    assert (tab.release().status_code, bench.due, tab.reload().progress) == (200, [], "released")
    assert len(bench.events("released")) == 1


def test_a_release_that_fails_is_neither_shown_nor_recorded_as_released(bench, client):
    tab = client.tab()
    tab.accept_all()
    tab.release()
    analysis = bench.folder.result(bench.current.id) / "analysis.bin"
    content = analysis.read_bytes()
    analysis.unlink()
    bench.wait(1)
    analysis.write_bytes(content)
    assert (tab.reload().progress, bench.events("released")) == ("failed", [])
    assert "Not released" in tab.text
    tab.release()
    bench.wait(1)
    assert tab.reload().progress == "released"


def test_on_a_released_study_only_what_is_on_screen_can_leave(bench, client):
    bench.release("Earlier", rejected=("signal",))
    tab = client.tab(name="Later")
    assert (tab.progress, tab.review["rejected"]) == ("released", ["signal"])
    tab.save({"weight_kg": "80"}, rejected=[], accepted=["signal"])
    assert tab.progress == "changed"
    assert tab.release("values").status_code == 409
    assert not bench.due
    tab.release()
    assert (bench.wait(1).findings["reviewer"], bench.findings["rejected"]) == ("Later", [])


def test_values_alone_make_a_revision_that_stays_held(bench, client):
    tab = client.tab()
    tab.save({"weight_kg": "80"})
    tab.release("values").raise_for_status()
    assert (bench.wait(1).findings["weight_kg"], bench.deliveries) == (80, {("chart", "held")})
    tab.accept_all()
    assert tab.release().status_code == 200


@pytest.mark.parametrize(
    "content",
    [{"typed": {"weight_kg": "8" * 41}}, {"review": {"reviewer": "Another"}}, {"review": {"outlines": {"a": [1]}}}, []],
)
def test_a_draft_that_is_no_draft_is_refused_and_the_saved_one_stays(client, content):
    tab = client.tab()
    tab.accept_all()
    assert tab.put(content).status_code == 409
    assert tab.reload().review["accepted"] == ["signal"]


def test_after_a_rebuilt_database_an_open_page_touches_nothing_of_the_study_that_has_its_number(bench, images):
    app = page_of(bench)
    client = Client.by_link(bench, app)
    old = client.tab()
    old.accept_all()
    old_key = attribute(client.get("/studies/1").text, "data-study-key")
    shutil.rmtree(bench.folder.spool)
    bench.lose_index()
    bench.send(with_pixels(small_study(PatientID="another")[0], lambda pixels: pixels * 0 + 7))
    bench.wait(60)
    old.client = client = Client.by_link(bench)
    assert refusal(old.release()) == "analysis_replaced"
    assert client.ask("POST", "/studies/1/withdraw", study=old_key).status_code == 409
    assert "Mean signal 7.0" in client.tab().text


def test_an_analysis_is_served_only_under_its_own_study(bench, client):
    first = client.tab()
    bench.send(small_study(PatientID="another")[0])
    bench.wait(60)
    assert refusal(client.ask("GET", f"{first.url.replace('/1/', '/2/')}/draft")) == "analysis_replaced"


def test_a_damaged_result_is_not_shown(bench, client):
    (bench.folder.result(bench.current.id) / "analysis.bin").write_text('{"status": "analysed", "mean": 1}')
    page = client.get("/studies/1").text
    assert attribute(page, "data-analysis-key") == ""
    assert "The result cannot be shown" in page
