"""Who gets into the page, for how long, and with which rights."""

import re
import stat
import time
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from argon2 import PasswordHasher
from prometheus_client.parser import text_string_to_metric_families

from dicomnode.web.secret import LINK_LIFETIME_S, make_link
from tests.support.browser_client import Client, attribute, page_of
from tests.support.studies import small_study

PASSWORD = "a long enough phrase"
HOUR_S = 3600


def hashed(password):
    return PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(password)


USERS = {"admin": hashed(PASSWORD), "reader": {"role": "reader", "password": hashed(PASSWORD)}}


def arrive(bench, **attributes):
    bench.send(small_study(**attributes)[0])
    bench.wait(60)


def logged_in(app, name="admin"):
    client = Client(app)
    assert client.submit("/login", name=name, password=PASSWORD).status_code == 303
    return client


@pytest.fixture
def with_logins(bench):
    bench.restart(web={"users": USERS})
    return page_of(bench)


@pytest.mark.parametrize("users", [{}, USERS])
def test_no_address_shows_or_changes_anything_without_a_session(bench, users):
    arrive(bench, PatientName="Secret^Name", AccessionNumber="A1")
    bench.restart(web={"users": users})
    app = page_of(bench)
    stranger = Client(app)
    values = {"study_id": 1, "analysis_key": bench.current.analysis_key, "result_key": bench.current.key}
    values |= {"index": 0, "command": "withdraw", "accession_number": "A1"}
    open_to_all = {"/healthz", "/readyz", "/metrics", "/login", "/logout", "/open"}
    paths = {path: methods for path, methods in app.openapi()["paths"].items() if path not in open_to_all}
    assert len(paths) > 15
    for path, methods in paths.items():
        for method in methods:
            as_page = stranger.request(method, path.format(**values))
            assert as_page.headers["Location"].startswith("/login") if users else as_page.status_code == 401
            assert "Secret" not in as_page.text
            assert stranger.ask(method, path.format(**values), version="", study="").status_code == 401
    assert bench.study["state"] == "analysed"


def test_the_link_lets_a_browser_in_and_it_stays_in_after_a_restart(bench):
    client = Client.by_link(bench)
    bench.now += 29 * 24 * HOUR_S
    restarted = Client(page_of(bench))
    restarted.cookies = client.cookies
    assert restarted.get("/").status_code == 200
    (bench.folder.root / "page-secret").unlink()
    with_new_secret = Client(page_of(bench))
    with_new_secret.cookies = client.cookies
    assert with_new_secret.get("/").status_code == 401


def test_the_pages_files_are_private_and_hold_neither_a_link_nor_a_cookie(bench):
    client = Client.by_link(bench)
    files = list(bench.folder.root.glob("page-*"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    (cookie,) = client.cookies.values()
    assert not any(cookie in path.read_text() for path in files)
    assert (bench.folder.root / "page-secret").read_text() not in make_link(bench.folder.root)


def test_a_wrong_or_old_link_lets_nobody_in(bench, monkeypatch):
    client = Client(page_of(bench))
    link = make_link(bench.folder.root)
    assert {client.get(wrong).status_code for wrong in ("/open", "/open?key=%C3%A9", link[:-3])} == {401}
    later = time.time() + LINK_LIFETIME_S + 5
    monkeypatch.setattr(time, "time", lambda: later)
    assert "too old" in client.get(link).text
    assert client.get("/").status_code == 401


def test_a_pasted_link_leads_to_the_page_that_was_wanted(bench):
    client = Client(page_of(bench))
    wanted = attribute(client.get("/accession/A%3F1").text, 'name="next" value')
    answer = client.submit("/open", link=f" {make_link(bench.folder.root)}\n", next=wanted)
    assert answer.headers["Location"] == "/accession/A%3F1"


def test_a_link_is_no_way_past_logins(bench):
    before = Client.by_link(bench)
    link = make_link(bench.folder.root)
    bench.restart(web={"users": USERS})
    after = Client(page_of(bench))
    after.cookies = before.cookies
    assert after.get(link).status_code == 404
    assert after.get("/").status_code == 303
    assert make_link(bench.folder.root) == "http://127.0.0.1/"


def test_logging_out_ends_the_session_on_the_server(bench, with_logins):
    client = logged_in(with_logins)
    copied = dict(client.cookies)
    client.submit("/logout")
    for app in (with_logins, page_of(bench)):
        other = Client(app)
        other.cookies = copied
        assert other.get("/").status_code == 303


def test_use_does_not_extend_a_session(bench, with_logins):
    client = logged_in(with_logins)
    for _ in range(7):
        bench.now += HOUR_S
        answer = client.get("/")
        assert (answer.status_code, answer.headers.get("set-cookie")) == (200, None)
    bench.now += HOUR_S
    assert client.get("/").status_code == 303


def test_a_new_password_ends_only_that_logins_sessions(bench, with_logins):
    cookies = {name: logged_in(with_logins, name).cookies for name in USERS}
    bench.restart(web={"users": USERS | {"admin": hashed("another long phrase")}})
    client = Client(page_of(bench))
    for name, status in (("admin", 303), ("reader", 200)):
        client.cookies = cookies[name]
        assert client.get("/").status_code == status


def test_guessing_from_the_proxys_address_locks_out_nobody_else(bench, with_logins):
    usual_browser = logged_in(with_logins)
    usual_browser.submit("/logout")
    guesser = Client(with_logins)
    for name in ("admin", "nobody"):
        tries = [guesser.submit("/login", name=name, password="a guess").status_code for _ in range(6)]
        assert tries == [401] * 5 + [429]
    assert guesser.submit("/login", name="admin", password=PASSWORD).status_code == 429
    assert usual_browser.submit("/login", name="admin", password=PASSWORD).status_code == 303
    logged_in(with_logins, "reader")
    bench.now += 60
    logged_in(with_logins, "admin")


def test_an_unknown_name_does_not_get_in_with_anothers_password(with_logins):
    assert Client(with_logins).submit("/login", name="nobody", password=PASSWORD).status_code == 401


@pytest.mark.parametrize("accession_number", ["A/17", "A?b=1", "A#1", "100%", "%2F", "a b+c&d", "Ä//1"])
def test_an_accession_link_survives_the_login(bench, with_logins, accession_number):
    arrive(bench, AccessionNumber=accession_number, SpecificCharacterSet="ISO_IR 192")
    arrive(bench, AccessionNumber="A")
    client = Client(with_logins)
    path = f"/accession/{quote(accession_number, safe='')}"
    (wanted,) = parse_qs(urlsplit(client.get(path).headers["Location"]).query)["next"]
    assert client.submit("/login", name="reader", password=PASSWORD, next=wanted).headers["Location"] == path


def test_a_login_leads_to_no_other_site(with_logins):
    answer = Client(with_logins).submit("/login", name="admin", password=PASSWORD, next="//other.example")
    assert answer.headers["Location"] == "/"


def test_a_reader_releases_under_the_login_and_only_an_administrator_does_the_rest(bench, with_logins):
    arrive(bench)
    reader = logged_in(with_logins, "reader")
    commands = ("resend", "rerun", "retry", "withdraw", "confirm")
    assert {reader.command(1, name).status_code for name in commands} == {403}
    assert "data-request" not in reader.get("/studies/1").text
    tab = reader.tab(name="Someone else")
    tab.accept_all()
    tab.release().raise_for_status()
    assert bench.wait(1).findings["reviewer"] == "reader"
    assert logged_in(with_logins).command(1, "withdraw").status_code == 200
    assert [event["actor"] for event in bench.events("logged_in", "withdrawn")] == ["reader", "admin", "admin"]


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]", 200), ("other.example", 400), ("127.0.0.1.example", 400), ("", 400)],
)
def test_the_host_header_is_checked(bench, host, status):
    client = Client.by_link(bench)
    cookie = "; ".join(f"{name}={value}" for name, value in client.cookies.items())
    answers = [client.get(path, headers={"Host": host, "Cookie": cookie}) for path in ("/", "/metrics")]
    assert [answer.status_code for answer in answers] == [status] * 2


def test_an_action_needs_the_pages_own_token(bench):
    arrive(bench)
    app = page_of(bench)
    client = Client.by_link(bench, app)
    body = {"study": attribute(client.get("/studies/1").text, "data-study-key")}
    own = {"X-Page-Token": client.token}
    for headers in ({}, {"X-Page-Token": Client(app).token}, own | {"Origin": "http://127.0.0.1:1"}):
        assert client.post("/studies/1/withdraw", json=body, headers=headers).status_code == 403
    assert client.post("/studies/1/withdraw", json=body | {"more": "x" * 5_000_000}, headers=own).status_code == 413
    assert client.submit("/logout", more="x" * 40_000).status_code == 413
    assert client.get("/studies/1/withdraw").status_code == 405
    assert bench.study["state"] == "analysed"


def test_a_browser_may_keep_the_scripts_and_nothing_else(bench):
    arrive(bench)
    client = Client.by_link(bench)
    script = attribute(client.get("/").text, 'type="module" src')
    assert "immutable" in client.get(script).headers["Cache-Control"]
    paths = ("/", "/studies/1", "/studies/1/state", f"{client.tab().url}/draft", "/decisions.csv")
    assert {client.get(path).headers["Cache-Control"] for path in paths} == {"no-store"}


def test_what_does_not_exist_is_not_found(bench):
    client = Client.by_link(bench)
    paths = ("/studies/9", "/studies/x", f"/studies/{10**30}", "/accession/none", "/accession/", "/?page=0")
    assert {client.get(path).status_code for path in paths} == {404}


def test_health_and_metrics_need_no_session_and_hold_no_identity(bench):
    arrive(bench, AccessionNumber="Acc%1", PatientName="Secret^Name")
    faults = []
    client = Client(page_of(bench, lambda: faults))
    assert [client.get(path).text for path in ("/healthz", "/readyz")] == ["ok\n"] * 2
    faults.append("the disk is nearly full")
    assert (client.get("/readyz").status_code, client.get("/readyz").text) == (503, "the disk is nearly full\n")
    text = client.get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["dicomnode_studies", "analysed"] == 1
    assert not re.search("Secret|PHANTOM|Acc%", text)
