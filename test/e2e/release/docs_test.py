"""The examples in the README and the guides work as written, and the manual's links resolve."""

import json
import re
import shutil
import subprocess
import sys

import numpy
import pytest

from engine_support import COMPILING, ENVIRONMENT
from gateway import PATIENCE, ROOT, Gateway
from models_support import HAS_RUNTIME, needs_runtime, save
from proxy_support import program, run

pytest_plugins = ["config_support", "pki"]

README = (ROOT / "README.md").read_text()
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
FANOUT = (ROOT / "docs/guides/fanout.md").read_text()
EXAMPLE = re.compile(r"^\$ (.*)\n((?:[^$`].*\n)*)", re.MULTILINE)


@pytest.fixture
def shipped(serve, cleanup):
    """The shipped configuration and example shards, moved to ports that the kernel picks."""
    text = (ROOT / "gateway.conf").read_text().replace(":8080", ":0").replace("2s", f"{PATIENCE}s")
    command = [sys.executable, ROOT / "examples/shards.py"]
    command += [f"{shard}:0" for shard in re.findall(r"shard: (\w+)", text)]
    shards = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    cleanup.callback(shards.terminate)
    return serve(re.sub(r"127.0.0.1:90\d\d", lambda _: shards.stdout.readline().split()[-1], text))


def shell(command, gateway):
    program(command.split()[0])
    command = command.replace("localhost:8080", gateway.address)
    return run("env", "no_proxy=*", "sh", "-c", command, text=True)


@pytest.fixture
def alone(serve):
    """The shipped configuration, with no backend. Its shards are sockets that do not exist."""
    text = (ROOT / "gateway.conf").read_text().replace(":8080", ":0")
    return serve(re.sub(r"127.0.0.1:(90\d\d)", r"unix:\1.sock", text), env=ENVIRONMENT)


@pytest.mark.parametrize("client", ["grpcurl", "h2load"])
def test_the_readmes_examples_give_what_it_says(alone, client):
    examples = [pair for pair in EXAMPLE.findall(README) if "localhost:8080" in pair[0]]
    chosen = [pair for pair in examples if pair[0].split()[0] in ("curl", client)]
    assert chosen[-1][0].startswith(client)
    for command, output in chosen:
        assert shell(command.replace("examples/", f"{ROOT}/examples/"), alone) == output


@needs_runtime
def test_the_readme_serves_a_model_with_one_command_and_calls_it_with_another(cleanup):
    (flags,) = re.findall(r"^build/fangate (.*--models.*)", README, re.M)
    gateway = Gateway(flags.replace(":8000", ":0").split(), cwd=ROOT)
    cleanup.callback(gateway.stop)
    ((command, output),) = [pair for pair in EXAMPLE.findall(README) if ":8000" in pair[0]]
    assert shell(command.replace(":8000", ":8080"), gateway) == output


def test_the_readmes_gather_runs_on_every_device(alone):
    (command,) = re.findall(r"```sh\n(curl .*?)```", README, re.S)
    command = command.replace("localhost:8080", alone.address)
    argv = ["env", "no_proxy=*", "sh", "-c", command]
    done = subprocess.run(argv, capture_output=True, timeout=COMPILING)
    sums = {r["target"]: r["json"]["output"]["floats"] for r in json.loads(done.stdout)["results"]}
    assert all(sums[device] == [4, 6] for device in ["cpu:0", "opencl:0", "opencl:1"])


@pytest.mark.parametrize("index", range(2))
def test_the_fanout_examples_give_what_the_page_says(shipped, index):
    command, output = EXAMPLE.findall(FANOUT)[index]
    assert shell(command, shipped) == output


def test_the_gather_example_asks_the_route_once_and_then_every_shard(shipped):
    (command,) = re.findall(r"```sh\n(curl .*?)```", FANOUT, re.S)
    assert shell(command.replace("0.5s", "30s"), shipped).endswith('"succeeded":4}\n')


@pytest.fixture
def stand_ins(tmp_path, ca):
    """Creates a valid stand-in for each file that a configuration names, by its extension."""
    writers = {
        ".pem": lambda path: shutil.copy(ca.issue(path.stem).cert, path),
        ".key": lambda path: shutil.copy(ca.issue(path.stem).key, path),
        ".txt": lambda path: path.write_text("9f2c41d7e0b35a86c1f4d2097be3a5c8\n"),
        ".npy": lambda path: numpy.save(path, numpy.ones((2, 2), "f4")),
    }

    def create(text):
        if "models:" in text and not HAS_RUNTIME:
            pytest.skip("the build has no ONNX Runtime")
        save(tmp_path, "models/embedder.onnx", "")
        for name in re.findall(r"[\w-]+\.\w+", text):
            if (path := tmp_path / name).suffix in writers:
                writers[path.suffix](path)

    return create


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_every_configuration_in_a_guide_passes_the_check(page, stand_ins, check):
    configurations = re.findall(r"^```yaml\n(.*?)^```$", page.read_text(), re.M | re.S)
    assert configurations
    for text in configurations:
        stand_ins(text)
        assert check(text) == []


def test_every_link_between_pages_leads_somewhere():
    for page in *ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md"):
        for path, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if heading else [""]
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert heading in slugs, f"{page.name}: {path}#{heading}"
