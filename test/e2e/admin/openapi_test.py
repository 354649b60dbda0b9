"""/openapi.json describes what can be called as JSON."""

import json
import re
import subprocess

import pytest

from admin_support import ADMIN, Admin, reload
from gateway import PATIENCE
from grpc_backend import dead_address
from proxy_support import program
from rest_support import LIBRARY, ROUTE, ask
from typed_backend import SEARCH

pytest_plugins = ["rest_support"]


def document_of(gateway):
    reply = Admin(gateway).get("/openapi.json")
    assert (reply.status, reply.headers["content-type"]) == (200, "application/json")
    return json.loads(reply.body)


def properties(document, content):
    name = content["application/json"]["schema"]["$ref"].rpartition("/")[2]
    return document["components"]["schemas"][name]["properties"]


@pytest.fixture
def mixed(cleanup, serve, typed, tmp_path):
    (tmp_path / "tokens").write_text("correct-horse-battery-staple")
    return serve(f"""{ADMIN}
upstreams:
  library: {{endpoints: [{typed(LIBRARY).address}]}}
  search: {{endpoints: [{typed(SEARCH).address}]}}
  gone: {{endpoints: [{dead_address(cleanup)}]}}
routes:
  - {ROUTE}
  - match: /library.Books/Create
    upstream: library
    auth: {{bearer_tokens_file: {tmp_path}/tokens}}
    json: {{proto_names: true}}
  - {{match: /search.Search/Query, upstream: search}}
  - {{match: /gone., upstream: gone}}
  - {{match: /fangate., upstream: local}}""")


def test_a_standard_validator_accepts_the_document(mixed, tmp_path):
    def validate(document):
        (tmp_path / "openapi.json").write_text(json.dumps(document))
        command = [program("openapi-spec-validator"), tmp_path / "openapi.json"]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    document = document_of(mixed)
    done = validate(document)
    assert done.returncode == 0, done.stdout
    document["paths"]["/v1/books/{id}"]["get"]["parameters"].pop(0)
    assert validate(document).returncode != 0


def test_it_lists_what_the_routes_lead_to_in_each_routes_style(mixed):
    document = document_of(mixed)
    paths = document["paths"]
    assert {"/search.Search/Query", "/library.Books/Get", "/fangate.v1.Fanout/Gather"} < set(paths)
    assert "/search.Search/Echo" not in paths
    assert "Upstream gone is left out" in document["info"]["description"]
    assert set(paths["/v1/books/{id}"]) == {"get", "put", "patch", "delete", "x-PURGE"}
    shapes = [re.sub(r"\{.*?\}", "{}", path) for path in paths]
    assert len(set(shapes)) == len(shapes)

    create, get = paths["/v1/books"]["post"], paths["/v1/books/{id}"]["get"]
    assert create["security"] == [{"bearer": []}] and "security" not in get
    assert "page_size" in properties(document, create["requestBody"]["content"])
    reply = properties(document, get["responses"]["200"]["content"])
    assert reply["id"] == {"type": "string", "format": "int64"} and "pageSize" in reply

    reload(mixed, ("rest: true", "rest: false"))
    assert "/v1/books" not in document_of(mixed)["paths"]


def test_every_operation_and_parameter_that_it_lists_works(library):
    gateway = library(more=ADMIN)
    samples = {"date-time": "2024-05-17T09:30:00Z", "byte": "AQ==", "field-mask": "a"}

    def sample(schema):
        schema = schema.get("items", schema)
        if schema.get("type") == "boolean":
            return "true"
        return "1s" if "pattern" in schema else samples.get(schema.get("format"), "1")

    tried = 0
    paths = document_of(gateway)["paths"]
    del paths["/grpc.health.v1.Health/Watch"]  # It never ends.
    for path, item in paths.items():
        for verb, operation in item.items():
            line = f"{verb.removeprefix('x-').upper()} {re.sub('{.*?}', '1', path)}"
            in_query = [p for p in operation["parameters"] if p["in"] == "query"]
            is_tried_whole = path in ("/v1/books/{id}", "/v1/covers/{id}")
            for query in ["", *(f"?{p['name']}={sample(p['schema'])}" for p in in_query)]:
                if not query or is_tried_whole:
                    response = ask(gateway, line + query)
                    assert response.status == 200, (line + query, response.text)
                    tried += 1
    assert tried > 100
