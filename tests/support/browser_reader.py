"""A reader at the node's page, who uses only the mouse and the keyboard."""

import json

import numpy as np

from dicomnode.web.secret import make_link
from tests.support.browser import ScriptError, screenshot_path
from tests.support.processes import until


class Reader:
    def __init__(self, window, size=(1280, 800)):
        self.window = window
        self.size = size
        window.resize(*size)

    def enter_by_link(self, node):
        self.window.goto(make_link(node.data_dir))

    def log_in(self, name, password):
        self.fill("[name=name]", name)
        self.fill("[name=password]", password)
        self.window.press("Enter")

    def open(self, url):
        self.window.goto(url)
        self.wait_for_report()

    def wait_for_report(self):
        self.wait_for("#reading[data-ready] #report[data-saving=saved]")

    def texts(self, selector):
        """Of the elements that are displayed."""
        shown = f"[...document.querySelectorAll({json.dumps(selector)})].filter((element) => element.checkVisibility())"
        try:
            return self.window.evaluate(f"{shown}.map((element) => element.innerText)")
        except ScriptError:  # The page is being replaced.
            return []

    def wait_for(self, selector, text=""):
        """Returns the element's text."""
        try:
            return until(lambda: [found for found in self.texts(selector) if text in found])[0]
        except AssertionError:
            raise AssertionError(f"no {selector} with {text!r} in {self.texts('body')}, {self.window.errors}") from None

    def property(self, selector, name):
        return self.window.evaluate(f"document.querySelector({json.dumps(selector)}).{name}")

    def box(self, selector):
        self.wait_for(selector)
        self.property(selector, "scrollIntoView({block: 'nearest'})")
        return self.property(selector, "getBoundingClientRect().toJSON()")

    def middle(self, selector):
        box = self.box(selector)
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def click(self, selector, count=1):
        self.window.click(*self.middle(selector), count)

    def edit(self, selector):
        """Clicks in the report, and waits until the node has saved and measured the change."""
        self.click(selector)
        self.wait_for_report()

    def fill(self, selector, text):
        self.click(selector)
        self.window.press("Control", "a")
        self.window.type(text)

    def score(self, owner, key, value):
        self.edit(f'[data-owner={owner}] [data-score={key}][data-value="{value}"]')

    def decide_all(self, decision):
        for key in self.window.evaluate("[...document.querySelectorAll('.item:not(.added)')].map((card) => card.id)"):
            self.edit(f"#{key} [data-decision={decision}]")

    def release(self, name=None, clicks=1):
        if name:
            self.fill("#reviewer", name)
        self.click("#release-button:enabled", clicks)

    def drawn(self):
        """Waits until the viewer has drawn what was last done."""
        self.window.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def caption(self, panel, name):
        self.drawn()
        return self.property(f"[data-panel={panel}] [data-caption={name}]", "textContent")

    def scroll_to(self, slice_index):
        steps = slice_index - int(self.property("#slice", "value"))
        for _ in range(abs(steps)):
            self.window.press("ArrowUp" if steps > 0 else "ArrowDown")
        self.drawn()

    def on_screen(self, panel, viewer, points_lps_mm):
        """Where a radiologist expects points, before any zoom or pan. It gives [x, y] for each."""
        box = self.box(f"[data-panel={panel}] canvas")
        pixels_per_mm = min(box["width"], box["height"]) / viewer.field_mm
        axes = viewer.grid.steps_lps_mm / viewer.grid.spacing_mm[:, None]
        to_left, to_back, to_head = (axes[abs(axes[:, n]).argmax()] for n in range(3))
        assert min(to_left[0], to_back[1], to_head[2]) > 0.8
        right_and_down = {"sagittal": (to_back, -to_head), "coronal": (to_left, -to_head)}.get(
            panel, (to_left, to_back)
        )
        offsets_mm = (np.asarray(points_lps_mm) - viewer.centre_lps_mm) @ np.transpose(right_and_down)
        middle = [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
        return (offsets_mm * pixels_per_mm + middle).tolist()

    def screenshot(self, name):
        """At a laptop's width, a workstation's and a phone's."""
        if not screenshot_path(name):
            return
        for width, height in ((1280, 720), (1920, 1080), (420, 1500)):
            self.window.resize(width, height)
            self.drawn()
            screenshot_path(f"{name}-{self.window.name}-{width}").write_bytes(self.window.picture())
        self.window.resize(*self.size)
        self.drawn()
