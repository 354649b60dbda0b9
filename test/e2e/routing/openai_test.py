"""The `openai` client from npm, through routes that go by the model."""

import json
import os
import subprocess

import pytest

from admin_support import ADMIN, Admin
from gateway import ROOT
from http1_server import Http1Server, chunk
from proxy_support import program

PACKAGES = ROOT / "build-tools/node_modules"
EVENTS = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)


def token(text):
    return chunk(b"data: %s\n\n" % json.dumps({"choices": [{"delta": {"content": text}}]}).encode())


@pytest.fixture
def chat(cleanup):
    """Starts a client, and returns a function that reads the next line that it prints."""
    program("node")
    if not (PACKAGES / "openai").exists():
        pytest.skip("the openai package is not installed; .ci/run installs it")

    def start(gateway, model):
        script = ROOT / "test/e2e/support/openai_chat.cjs"
        client = cleanup.enter_context(subprocess.Popen(
            ["node", script, f"http://{gateway.address}/v1", model],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
            env={"PATH": os.environ["PATH"], "NODE_PATH": str(PACKAGES)},
        ))
        cleanup.callback(client.kill)
        return lambda: client.stdout.readline().strip()

    return start


def test_it_streams_from_its_models_server_and_its_cancel_frees_the_slot(chat, serve, cleanup):
    llama, qwen = Http1Server(), Http1Server()
    cleanup.callback(llama.close)
    cleanup.callback(qwen.close)
    gateway = serve(f"""
        {ADMIN}
        upstreams:
          llama: {{protocol: http1, endpoints: {llama.address}, slots: 1}}
          qwen: {{protocol: http1, endpoints: {qwen.address}}}
        routes:
          - {{match: /v1/, fields: {{model: qwen}}, upstream: qwen}}
          - {{match: /v1/, fields: {{model: llama-3}}, upstream: llama,
              share_by: authorization}}""")
    first, unknown = chat(gateway, "llama-3"), chat(gateway, "unknown")
    running = llama.next()
    assert json.loads(running.body())["model"] == "llama-3"
    running.send(EVENTS, token("Hi"))
    assert (first(), unknown()) == ("Hi", "error 404")

    second = chat(gateway, "llama-3")
    Admin(gateway).await_metric(("device_queued", f"llama/{llama.address}"), 1)
    running.send(token("stop"))
    assert (first(), running.rest()) == ("stop", b"")
    llama.next().send(EVENTS, token("Next"), chunk(b"data: [DONE]\n\n"), chunk(b""))
    assert (second(), qwen.exchanges) == ("Next", [])
