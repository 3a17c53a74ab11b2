"""Headless Chromium and Firefox. With DICOMNODE_TEST_SCREENSHOTS set to a folder, tests leave what they saw there.

`windows(name)` gives the same few calls for both browsers. Playwright cannot drive Debian's Firefox, so that one is
driven by WebDriver BiDi.
"""

import base64
import itertools
import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

from tests.support import needs
from tests.support.ports import free_port
from tests.support.processes import is_listening, until

_FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]
# Without names to look up, Firefox reaches nothing but the addresses that a test gives it.
_FIREFOX_PREFERENCES = {"network.dns.disabled": True, "fission.autostart": False, "dom.ipc.processCount": 1}
_WEBDRIVER_KEYS = {
    "Backspace": "\ue003",
    "Enter": "\ue007",
    "Control": "\ue009",
    "ArrowUp": "\ue013",
    "ArrowDown": "\ue015",
}


class ScriptError(Exception):
    """A script failed, or its page went away while it ran."""


@contextmanager
def _launched_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs.program("chromium"), args=_FLAGS)
        yield browser
        browser.close()


@contextmanager
def chromium(**options):
    """One Playwright page."""
    with _launched_chromium() as browser:
        page = browser.new_context(viewport={"width": 1600, "height": 1000}, **options).new_page()
        page.set_default_timeout(60_000)
        yield page


def screenshot(page, name, **options):
    return page.screenshot(path=screenshot_path(name), **options)


def screenshot_path(name):
    folder = os.environ.get("DICOMNODE_TEST_SCREENSHOTS")
    return Path(folder) / f"{name}.png" if folder else None


@contextmanager
def windows(name):
    """Yields a function that opens a window with cookies of its own. It accepts every question that a page asks."""
    if name == "chromium":
        with _launched_chromium() as browser:
            yield lambda: ChromiumWindow(browser)
    else:
        with _launched_firefox() as session:
            yield lambda: FirefoxWindow(session)


class ChromiumWindow:
    name = "chromium"

    def __init__(self, browser):
        self.errors = []
        permissions = ["clipboard-read", "clipboard-write"]
        self._page = browser.new_context(ignore_https_errors=True, permissions=permissions).new_page()
        self._page.set_default_timeout(120_000)
        self._page.on("pageerror", self.errors.append)
        self._page.on("dialog", lambda dialog: dialog.accept())

    def resize(self, width, height):
        self._page.set_viewport_size({"width": width, "height": height})

    def goto(self, url):
        self._page.goto(url)

    def back(self):
        self._page.go_back()

    def evaluate(self, expression):
        try:
            return self._page.evaluate(expression)
        except PlaywrightError as error:
            raise ScriptError(error.message) from error

    def move(self, x, y):
        self._page.mouse.move(x, y)

    def click(self, x, y, count=1):
        self._page.mouse.click(x, y, click_count=count)

    def drag(self, points):
        self.move(*points[0])
        self._page.mouse.down()
        for point in points[1:]:
            self.move(*point)
        self._page.mouse.up()

    def wheel(self, x, y, pixels):
        self.move(x, y)
        self._page.mouse.wheel(0, pixels)

    def type(self, text):
        self._page.keyboard.type(text)

    def press(self, *keys):
        self._page.keyboard.press("+".join(keys))

    def picture(self):
        return self._page.screenshot()

    def close(self):
        self._page.context.close()


class _BidiSession:
    def __init__(self, socket):
        self._socket = socket
        self._ids = itertools.count()
        self.errors = []

    def call(self, method, **parameters):
        sent_id = next(self._ids)
        self._socket.send(json.dumps({"id": sent_id, "method": method, "params": parameters}))
        while True:
            message = json.loads(self._socket.recv(timeout=120))
            if message.get("method") == "log.entryAdded" and message["params"]["type"] == "javascript":
                self.errors.append(message["params"]["text"])
            if message.get("id") == sent_id:
                break
        if message["type"] == "error":
            raise ScriptError(message["message"])
        return message["result"]


@contextmanager
def _launched_firefox():
    port = free_port()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        lines = [f"user_pref({json.dumps(key)}, {json.dumps(value)});" for key, value in _FIREFOX_PREFERENCES.items()]
        Path(profile, "user.js").write_text("\n".join(lines))
        command = [needs.program("firefox-esr"), "--headless", "--profile", profile, f"--remote-debugging-port={port}"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            until(lambda: is_listening(port))
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None, ping_interval=None) as socket:
                session = _BidiSession(socket)
                wanted = {"acceptInsecureCerts": True, "unhandledPromptBehavior": {"default": "accept"}}
                session.call("session.new", capabilities={"alwaysMatch": wanted})
                session.call("session.subscribe", events=["log.entryAdded"])
                yield session
        finally:
            process.terminate()
            process.wait()


class FirefoxWindow:
    name = "firefox"

    def __init__(self, session):
        self._session = session
        self.errors = session.errors
        self._user = session.call("browser.createUserContext")["userContext"]
        self._context = session.call("browsingContext.create", type="window", userContext=self._user)["context"]

    def _call(self, method, **parameters):
        return self._session.call(method, context=self._context, **parameters)

    def _perform(self, kind, actions):
        self._call("input.performActions", actions=[{"type": kind, "id": kind, "actions": actions}])

    def resize(self, width, height):
        self._call("browsingContext.setViewport", viewport={"width": width, "height": height})

    def goto(self, url):
        self._call("browsingContext.navigate", url=url, wait="complete")

    def back(self):
        self._call("browsingContext.traverseHistory", delta=-1)

    def evaluate(self, expression):
        script = f"(async () => JSON.stringify((await ({expression})) ?? null))()"
        answer = self._session.call(
            "script.evaluate", expression=script, target={"context": self._context}, awaitPromise=True
        )
        if answer["type"] != "success":
            raise ScriptError(answer["exceptionDetails"]["text"])
        return json.loads(answer["result"]["value"])

    def move(self, x, y):
        self._perform("pointer", [_move_to(x, y)])

    def click(self, x, y, count=1):
        self._perform("pointer", [_move_to(x, y), *[_DOWN, _UP] * count])
        # Otherwise WebDriver counts the next click at this place as a double click.
        self._call("input.releaseActions")

    def drag(self, points):
        self._perform("pointer", [_move_to(*points[0]), _DOWN, *(_move_to(*point) for point in points[1:]), _UP])

    def wheel(self, x, y, pixels):
        self._perform("wheel", [{"type": "scroll", "x": round(x), "y": round(y), "deltaX": 0, "deltaY": pixels}])

    def type(self, text):
        self._perform("key", [{"type": step, "value": key} for key in text for step in ("keyDown", "keyUp")])

    def press(self, *keys):
        values = [_WEBDRIVER_KEYS.get(key, key) for key in keys]
        downs = [{"type": "keyDown", "value": value} for value in values]
        self._perform("key", [*downs, *({"type": "keyUp", "value": value} for value in reversed(values))])

    def picture(self):
        return base64.b64decode(self._call("browsingContext.captureScreenshot")["data"])

    def close(self):
        self._session.call("browser.removeUserContext", userContext=self._user)


_DOWN = {"type": "pointerDown", "button": 0}
_UP = {"type": "pointerUp", "button": 0}


def _move_to(x, y):
    return {"type": "pointerMove", "x": round(x), "y": round(y)}
