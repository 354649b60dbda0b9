"""Triton's own client, and results compared with ONNX Runtime's in its own process.

They are in conda-forge's Python, which FANGATE_MODEL_PYTHON names. It runs triton_user.py.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gateway import IS_SANITIZED
from models_support import adder, identity, needs_runtime

PYTHON = os.environ.get("FANGATE_MODEL_PYTHON")

pytest_plugins = ["models_support"]
pytestmark = [needs_runtime, pytest.mark.skipif(not PYTHON, reason="set FANGATE_MODEL_PYTHON")]


def user(*arguments):
    script = Path(__file__).with_name("triton_user.py")
    done = subprocess.run([PYTHON, "-I", script, *map(str, arguments)], capture_output=True,
                          text=True, timeout=600, env={**os.environ, "no_proxy": "*"})
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_tritonclient_works_unmodified(models, protocol):
    server = models({"add/1/model.onnx": adder(1), "add/2/model.onnx": adder(2),
                     "add/config.pbtxt": "max_batch_size: 8", "text.onnx": identity("BYTES")})
    assert user("tour", server.address, protocol) == "done"


def test_trained_models_give_the_runtimes_own_output(models, folder):
    assert user("save_trained", folder) == ["forest", "magika"]
    assert user("compare", models({}).address, folder) == {"same": 2, "different": []}


def test_onnxs_backend_cases_pass_wherever_the_runtime_passes_them(models, folder):
    """Each case starts a process, which is slow, so most runs take a sample."""
    stride = 1 if os.environ.get("FANGATE_THOROUGH") else 40 if IS_SANITIZED else 8
    counts = user("save_cases", folder, stride)
    print(counts)
    assert counts["served"] >= 900 // stride
    compared = user("compare", models({}).address, folder)
    assert compared == {"same": counts["served"], "different": []}
