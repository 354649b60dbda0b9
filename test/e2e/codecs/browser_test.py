"""A page in Chromium calls plain gRPC servers from another origin, with @connectrpc/connect-web."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest

from gateway import PATIENCE, ROOT, eventually
from grpc_backend import dead_address
from typed_backend import fails, hits
from web_support import TYPES, Hit, details_of

pytest_plugins = ["browser"]

MODULES = ROOT / "build-tools/node_modules"
PACKAGES = "@bufbuild/protobuf", "@connectrpc/connect", "@connectrpc/connect-web"
TRANSPORTS = [
    ("grpc-web", {}),
    ("grpc-web", {"useBinaryFormat": False}),
    ("connect", {}),
    ("connect", {"useBinaryFormat": True}),
    ("connect", {"useHttpGet": True}),
]


def import_map():
    imports = {}
    for name in PACKAGES:
        package = json.loads((MODULES / name / "package.json").read_text())
        for entry, files in package["exports"].items():
            imports[name + entry[1:]] = f"/modules/{name}/{files['import']}"
    return json.dumps({"imports": imports})


@pytest.fixture
def origin(cleanup, tmp_path):
    """Serves the page on a new port, and returns its origin."""
    if not all((MODULES / name).exists() for name in PACKAGES):
        pytest.skip("connect-web is not in build-tools/, where .ci/run installs it")
    (folder := tmp_path / "site").mkdir()
    (folder / "modules").symlink_to(MODULES)
    (folder / "types").write_bytes(TYPES.protoset)
    page = (ROOT / "test/e2e/support/connect_page.html").read_text()
    (folder / "index.html").write_text(page.replace("IMPORTS", import_map()))

    def start():
        handler = partial(SimpleHTTPRequestHandler, directory=folder)
        server = cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        cleanup.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    return start


def follow(requests, context):
    context.send_initial_metadata([("x-user", dict(context.invocation_metadata())["x-user"])])
    return (Hit(id=name).SerializeToString() for name in "abc")


def test_only_a_listed_page_can_call(origin, page, serve, typed, cleanup):
    failure = grpc.StatusCode.ABORTED, "né"
    details = [("grpc-status-details-bin", details_of(*failure, Hit(id="culprit")))]
    servers = [
        typed(TYPES, dict(Query=hits(("a", 1)), Follow=follow)),
        typed(TYPES, dict(Query=hits(("b", 2)), Echo=fails(*failure, details))),
    ]
    good, bad = (server.address for server in servers)
    listed, unlisted = origin(), origin()
    gateway = serve(f"""
        upstreams:
          good: {{endpoints: [{good}]}}
          bad: {{endpoints: [{bad}]}}
          all: {{endpoints: [{good}, {bad}, {dead_address(cleanup)}]}}
        routes:
          - {{match: /search., upstream: good, origins: &pages ["{listed}"]}}
          - {{match: /search., headers: {{x-user: bob}}, upstream: bad, origins: *pages}}
          - {{match: /search.Search/Echo, fields: {{text: other}}, upstream: all}}
          - {{match: /search.Search/Query, upstream: all, origins: *pages, fanout: partial,
             merge: {{field: hits, by: score, top_k: 2}}}}""")

    def visit(address):
        page.browser.get(address)
        page.browser.set_script_timeout(PATIENCE)
        eventually(lambda: page.evaluate("'call' in window"))

    def call(transport, method, user="ada"):
        protocol, options = transport
        options = {"baseUrl": f"http://{gateway.address}", **options}
        script = "return call(...arguments)"
        return json.loads(page.browser.execute_script(script, protocol, options, method, user))

    visit(unlisted)
    for transport in TRANSPORTS:
        for method in "echo", "follow", "query":
            seen = call(transport, method)
            assert (seen["replies"], seen["error"]) == ([], ["Unknown", "Failed to fetch"])
    assert [server.paths for server in servers] == [[], []]

    visit(listed)
    for transport in TRANSPORTS:
        assert [reply["text"] for reply in call(transport, "echo")["replies"]] == ["a b+é"]
        seen = call(transport, "follow")
        assert [hit["id"] for hit in seen["replies"]] == list("abc")
        assert seen["metadata"]["x-user"] == "ada" and "error" not in seen
        seen = call(transport, "echo", "bob")
        assert (seen["error"], seen["details"][0]["id"]) == (["Aborted", "né"], "culprit")
        seen = call(transport, "query")
        assert [hit["id"] for hit in seen["replies"][0]["hits"]] == ["b", "a"]
        assert seen["metadata"]["fangate-succeeded"] == "2/3"
