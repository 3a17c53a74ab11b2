"""The page's guards, health and metrics, over HTTP."""

import re
import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from dicomnode.settings.web import DEFAULT_WEB_PORT
from tests.support.processes import Service, dicomnode, toy_node, until
from tests.support.studies import small_study


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    with toy_node(tmp_path_factory.mktemp("web"), pacs.port) as running:
        datasets, running.uid = small_study(
            AccessionNumber="Acc%1", PatientName="Müller^Test", SpecificCharacterSet="ISO_IR 100"
        )
        running.send(datasets)
        running.outcome(running.uid)
        yield running


@pytest.fixture
def client(node):
    with httpx.Client(base_url=node.url, trust_env=False) as opened:
        yield opened


def token_on(page):
    return {"token": re.search(r'name="token" value="(.+?)"', page.text)[1]}


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]", 200), ("other.example", 400), ("127.0.0.1.example", 400), ("", 400)],
)
def test_the_host_header_is_checked(client, host, status):
    assert [client.get(path, headers={"Host": host}).status_code for path in ("/", "/metrics")] == [status] * 2


def test_an_action_needs_the_pages_own_form(node, client, pacs):
    token = token_on(client.get("/studies/1"))
    assert client.post("/studies/1/withdraw", data={"token": "guess"}).status_code == 403
    assert client.post("/studies/1/withdraw", data=token, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert client.post("/studies/1/withdraw", data=token | {"more": "x" * 40_000}).status_code == 413
    assert client.get("/studies/1/withdraw").status_code == 405
    assert (node.study(node.uid)["state"], len(pacs.received)) == ("analysed", 1)
    assert client.post("/studies/1/resend", data=token).status_code == 303
    until(lambda: len(pacs.received) == 2)
    assert client.post("/studies/1/rerun", data=token).status_code == 303
    node.outcome(node.uid, revision=2)
    assert pacs.received[0].SOPInstanceUID == pacs.received[1].SOPInstanceUID != pacs.received[2].SOPInstanceUID


@pytest.mark.parametrize(
    ("text", "found"), [("MÜLLER, test", True), ("acc%", True), ("a%1", False), ("' OR 1=1 --", False)]
)
def test_search_ignores_case_and_takes_text_as_text(client, text, found):
    assert ("/studies/1" in client.get("/", params={"q": text}).text) == found


def test_what_does_not_exist_is_not_found(client):
    paths = ("/studies/9", "/studies/x", f"/studies/{10**30}", "/accession/none", "/results/1/slices/0.png", "/?page=0")
    assert {client.get(path).status_code for path in paths} == {404}


def test_health_and_metrics_answer_and_hold_no_identity(client):
    assert [client.get(path).text for path in ("/healthz", "/readyz")] == ["ok\n"] * 2
    text = client.get("/metrics").text
    values = {
        (one.name, *one.labels.values()): one.value
        for family in text_string_to_metric_families(text)
        for one in family.samples
    }
    assert (values["dicomnode_studies", "analysed"], values["dicomnode_objects_total", "0000"]) == (1, 3)
    assert not re.search("Test|PHANTOM|Acc%", text)


def test_with_logins_nothing_shows_without_one_and_guessing_is_stopped(tmp_path):
    login = dicomnode("password", "reader", stdin="a long enough phrase").stdout
    with (
        toy_node(tmp_path, web=f"[web.users]\n{login}") as node,
        httpx.Client(base_url=node.url, trust_env=False) as client,
    ):
        paths = (
            "/",
            "/studies/1",
            "/accession/1",
            "/results/1/summary.png",
            "/results/1/slices/1.png",
            "/decisions.csv",
        )
        assert {client.get(path).headers["Location"][:6] for path in paths} == {"/login"}
        form = token_on(client.get("/login")) | {
            "name": "reader",
            "password": "a long enough phrase",
            "next": "//other.example",
        }
        assert client.post("/studies/1/withdraw", data=form).headers["Location"].startswith("/login")
        assert client.post("/login", data=form).headers["Location"] == "/"
        client.post("/logout", data=token_on(client.get("/")))
        form |= token_on(client.get("/login")) | {"name": "nobody"}
        assert [client.post("/login", data=form).status_code for _ in range(6)] == [401] * 5 + [429]


def test_a_busy_default_port_is_a_warning_and_a_busy_chosen_one_an_error(node, tmp_path):
    arguments = ["serve", "--port", "0", "--data-dir", str(tmp_path / "data")]
    assert (
        "cannot serve the web page"
        in dicomnode(*arguments, "--web-port", node.web_port, expect=1, DICOMNODE_PIPELINE="toy").stderr
    )
    with (
        socket.create_server(("127.0.0.1", DEFAULT_WEB_PORT)),
        Service(arguments, tmp_path / "log", "Listening") as running,
    ):
        assert "The node runs on, but cannot serve the web page" in running.log.read_text()
