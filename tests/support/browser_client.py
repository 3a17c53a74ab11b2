"""The page of a bench's node, asked over HTTP as its scripts ask it, with no browser and no socket."""

import html
import re
from dataclasses import replace

from starlette.testclient import TestClient

from dicomnode.web.app import create_app
from dicomnode.web.secret import PageAddress, make_link, record_address
from tests.support.bench import PACS

URL = "http://127.0.0.1/"
HELD = {"send_to": [], "destinations": [{"name": "chart", "address": PACS, "release": "held"}]}


def page_of(bench, faults=list):
    """The application, as after a start of the node."""
    record_address(bench.folder.root, PageAddress(url=URL, has_logins=bool(bench.settings.web.users)))
    return create_app(replace(bench.node), faults)


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def attribute(markup, name):
    return re.search(rf'{name}="(.*?)"', markup)[1]


class Client(TestClient):
    """One browser."""

    def __init__(self, app):
        super().__init__(app, base_url=URL, follow_redirects=False)

    @classmethod
    def by_link(cls, bench, app=None):
        client = cls(app or page_of(bench))
        assert client.get(make_link(bench.folder.root)).status_code == 303
        return client

    @property
    def token(self):
        return attribute(self.get("/no-such-page").text, 'name="token" content')

    def submit(self, path, **form):
        return self.post(path, data=form | {"token": self.token})

    def ask(self, method, path, **body):
        return self.request(method, path, json=body or None, headers={"X-Page-Token": self.token})

    def command(self, study_id, name):
        key = attribute(self.get(f"/studies/{study_id}").text, "data-study-key")
        return self.ask("POST", f"/studies/{study_id}/{name}", study=key)

    def tab(self, study_id=1, name="Reader"):
        return Tab(self, study_id, name)


class Tab:
    """A study's page that stays open, with the draft as it last saw it."""

    def __init__(self, client, study_id, name):
        self.client = client
        self.name = name
        key = attribute(client.get(f"/studies/{study_id}").text, "data-analysis-key")
        self.url = f"/studies/{study_id}/analyses/{key}"
        self.reload()

    def reload(self):
        self.shown = self.client.ask("GET", f"{self.url}/draft").raise_for_status().json()
        return self

    @property
    def review(self):
        return self.shown["content"]["review"]

    @property
    def text(self):
        return text_of(self.shown["html"])

    @property
    def progress(self):
        return attribute(self.shown["html"], "data-progress")

    def put(self, content):
        answer = self.client.ask(
            "PUT", f"{self.url}/draft", version=self.shown["version"], content=content, name=self.name
        )
        if answer.is_success:
            self.shown = answer.json()
        return answer

    def save(self, typed=None, **review):
        content = self.shown["content"]
        return self.put(content | {"typed": typed or content["typed"], "review": content["review"] | review})

    def accept_all(self):
        self.save(accepted=[item["key"] for item in self.shown["items"]]).raise_for_status()

    def release(self, kind="release"):
        return self.client.ask("POST", f"{self.url}/{kind}", version=self.shown["version"], name=self.name)
