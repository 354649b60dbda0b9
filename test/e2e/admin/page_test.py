"""The status page, in headless Chromium."""

import os
import signal

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from admin_support import ADMIN, HOSTILE, Admin, reload, yaml_text
from gateway import PATIENCE, eventually
from grpc_backend import dead_address
from proxy_support import answer, named, program

pytest_plugins = ["rig"]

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


def test_the_page_follows_a_gateway_from_serving_to_gone(rig, cleanup, page):
    quick, slow, dead = rig.server(named("a")), rig.server(), dead_address(cleanup)
    name = yaml_text(HOSTILE)
    gateway = rig.serve(f"""{ADMIN}
devices: {{{name}: {{slots: 1, queue_limit: 9}}}}
upstreams:
  {name}: {{endpoints: [{quick.address}, {dead}]}}
  slow: {{endpoints: {{address: {slow.address}, device: {name}}}}}
routes:
  - {{match: /t., upstream: {name}, fanout: partial, merge: one}}
  - {{match: /<img>., upstream: slow}}""")
    address, client = Admin(gateway).address, rig.client(gateway)
    page.browser.get(f"http://{address}/")
    eventually(lambda: page.text("#state") == "Serving")
    assert page.row("routes", "/t.")["Upstream"] == HOSTILE

    queued = [client.call("/<img>.T/Call") for _ in range(3)]
    assert [answer(client.call()) for _ in range(20)] == ["a"] * 20
    route = eventually(lambda: (row := page.row("routes", "/t."))["So far"][:2] == "20" and row)
    assert route["So far"] == "20 OK (20 degraded)"
    assert float(route["Calls/s"]) > 0 and route["Median"].endswith("s")
    assert page.row("routes", "/<img>.")["In flight"] == "3"
    endpoint, device = page.row("endpoints", dead), page.row("devices", HOSTILE)
    assert (endpoint["Health"], endpoint["Cause"]) == ("Down", "Connection refused")
    assert page.row("endpoints", quick.address)["Health"] == "Up"
    assert (device["Slots"], device["Queue"]) == ("1 / 1", "2 / 9")

    assert page.evaluate("document.images.length") == 0
    loaded = page.evaluate("performance.getEntriesByType('resource').map(one => one.name)")
    assert set(loaded) == {f"http://{address}/status"}
    assert page.browser.get_log("browser") == []  # Where a breach of the policy would show.

    backgrounds = set()
    for scheme in ["light", "dark"]:
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2

    reload(gateway, ("routes", "roots"))
    gateway.process.send_signal(signal.SIGTERM)
    eventually(lambda: page.text("#state") == "Draining")
    assert "The last reload failed" in page.text("#notices")
    for call in queued:
        call.reset()
    assert gateway.process.wait(PATIENCE) == 0
    eventually(lambda: page.text("#state") == "Unreachable")
