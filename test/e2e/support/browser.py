"""Headless Chromium, for the status page. Test modules name it in `pytest_plugins`."""

import os

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from proxy_support import program

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server""".split()


class Page:
    def __init__(self, folder):
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium")
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        options.add_argument(f"--user-data-dir={folder}")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        self.browser = webdriver.Chrome(service=Service(program("chromedriver")), options=options)

    def evaluate(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def text(self, selector):
        return self.evaluate(f"document.querySelector('{selector}').innerText")

    def row(self, table, name):
        """The cells of the row that has that name in it, by heading."""
        rows = f"[...document.querySelectorAll('#{table} tr')]"
        head, *body = self.evaluate(f"{rows}.map(r => [...r.cells].map(c => c.innerText))") or [[]]
        return next((dict(zip(head, cells)) for cells in body if name in cells), {})


@pytest.fixture
def page(cleanup, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    page = Page(tmp_path / "browser")
    cleanup.callback(page.browser.quit)
    return page
