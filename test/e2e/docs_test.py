"""The README's examples work as written, and the reference lists exactly the keys there are."""

import re
import subprocess
import sys

import pytest

from gateway import BINARY, PATIENCE, ROOT
from proxy_support import program, run

README = (ROOT / "README.md").read_text()
EXAMPLES = re.findall(r"^\$ (.*)\n((?:[^$`].*\n)*)", README, re.MULTILINE)


@pytest.fixture
def shipped(serve, cleanup):
    """The shipped configuration and example shards, moved to ports that the kernel picks."""
    command = [sys.executable, ROOT / "examples/shards.py", "0", "0", "0"]
    shards = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    cleanup.callback(shards.terminate)
    text = (ROOT / "gateway.conf").read_text().replace(":8080", ":0").replace("2s", f"{PATIENCE}s")
    for port in ["9001", "9002", "9003"]:
        text = text.replace(f"127.0.0.1:{port}", shards.stdout.readline().split()[-1])
    return serve(text)


def shell(command, gateway):
    program(command.split()[0])
    command = command.replace("localhost:8080", gateway.address)
    return run("env", "no_proxy=*", "sh", "-c", command, text=True)


@pytest.mark.parametrize("index", range(3))
def test_the_readmes_examples_give_what_it_says(shipped, index):
    command, output = EXAMPLES[index]
    assert shell(command, shipped) == output


def test_the_gather_example_asks_the_route_once_and_then_every_shard(shipped):
    (command,) = re.findall(r"```sh\n(curl .*?)```", (ROOT / "docs/fanout.md").read_text(), re.S)
    assert shell(command.replace("0.5s", "30s"), shipped).endswith('"succeeded":4}\n')


def test_the_reference_has_every_key_with_its_default():
    listed = re.findall(
        r"^  ([a-z]\S*?)(?:: \S+)?(?:  \((?:default: )?(.*)\))?\n      ",
        run(BINARY, "--help", text=True),
        re.MULTILINE,
    )
    sections = re.compile(r"(\[\])?\.")
    keys = {
        key: default
        for key, default in listed
        if not any(o.startswith(key) and sections.match(o, len(key)) for o, _ in listed)
    }
    page = (ROOT / "docs/configuration.md").read_text()
    rows = re.findall(r"^\| `(\S+)` \| ?`?([^`|]*?)`? \|", page, re.MULTILINE)
    assert len(keys) > 40 and dict(rows) == keys
