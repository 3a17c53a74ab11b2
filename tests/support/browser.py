"""Headless Chromium. With DICOMNODE_TEST_SCREENSHOTS set to a folder, the tests leave what they saw there."""

import os
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support import needs

_FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking"]


@contextmanager
def chromium(**options):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs.program("chromium"), args=_FLAGS)
        page = browser.new_context(viewport={"width": 1600, "height": 1000}, **options).new_page()
        page.set_default_timeout(60_000)
        yield page
        browser.close()


def screenshot(page, name, **options):
    folder = os.environ.get("DICOMNODE_TEST_SCREENSHOTS")
    return page.screenshot(path=Path(folder) / f"{name}.png" if folder else None, **options)
