"""Tenants and web pages share the gateway's own models."""

import json

import pytest

from engine_support import refusal
from gateway import PATIENCE, eventually
from models_support import adder, counter, floats, infer_request, integers, needs_runtime
from web_support import Http

pytest_plugins = ["models_support", "rig"]
pytestmark = needs_runtime

APP, ALLOWED = "https://app.test", "access-control-allow-origin"


@pytest.mark.parametrize("key", ["x-tenant", "{field: id}"])
def test_a_light_tenant_is_not_refused_and_waits_at_most_two_runs(models, key):
    server = models({"m.onnx": counter()}, f"""
devices: {{"cpu:0": {{slots: 1, queue_limit: 4}}}}
routes:
  - {{match: /inference., upstream: local, share_by: {key}}}
  - {{match: /fangate.v1., upstream: local}}""")
    server.ask("RepositoryModelLoad", model_name="m")

    def begin(tenant, loops):
        request = infer_request("m", integers(loops), id=tenant)
        return server.inference("ModelInfer").future(request, PATIENCE, [("x-tenant", tenant)])

    heavy = []
    for queued in range(5):
        heavy.append(begin("heavy", 1 << 62))
        server.await_load(1, queued)
    light = begin("light", 1)
    assert refusal(heavy[4].result)[0] == "RESOURCE_EXHAUSTED"
    heavy[0].cancel()
    eventually(lambda: server.devices()["cpu:0"].queued < 4)
    heavy[1].cancel()
    assert light.result().id == "light"
    assert [call.cancel() for call in heavy[2:4]] == [True, True]


def test_only_a_listed_page_can_use_the_http_paths(models, rig):
    route = f"routes: [{{match: /v2/, upstream: local, origins: {APP}, share_by: {{field: id}}}}]"
    http = Http(rig, models({"m.onnx": adder(1)}, route).gateway)
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 2], "data": floats(1, 2).tolist()}
    body = json.dumps({"inputs": [tensor]}).encode()
    for method, path, sent, status in [
        ("POST", "/v2/models/m/infer", body, 200),
        ("POST", "/v2/models/m/infer", b"{", 400),
        ("GET", "/v2", b"", 200),
        ("GET", "/v2/models/none", b"", 404),
    ]:
        asks = {"access-control-request-method": method}
        for origin, expected in (APP, [(204, APP), (status, APP)]), ("null", [(403, None)] * 2):
            responses = [http("OPTIONS", path, {"origin": origin, **asks}),
                         http(method, path, {"origin": origin}, sent)]
            assert [(r.status, r.headers.get(ALLOWED)) for r in responses] == expected
