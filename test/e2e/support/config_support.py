"""A sample configuration to edit, and fixtures that run the command line on it."""

import os
import subprocess

import pytest

from gateway import BINARY, PATIENCE

SAMPLE = """\
listeners:
  - address: 127.0.0.1:0
devices:
  gpu0: {slots: 1}
upstreams:
  search:
    endpoints:
      - 127.0.0.1:9001
      - {address: 127.0.0.1:9002, device: gpu0}
routes:
  - match: /search.Search/
    upstream: search
    timeout: 500ms
"""
ROUTE, UPSTREAM, ENDPOINT = "timeout: 500ms", "  search:\n", "- 127.0.0.1:9001"


def edited(old, new):
    assert SAMPLE.count(old) == 1
    return SAMPLE.replace(old, new)


def in_route(*lines):
    """From line 13."""
    return edited(ROUTE, "\n    ".join(lines))


def in_upstream(line):
    """On line 7."""
    return edited(UPSTREAM, f"{UPSTREAM}    {line}\n")


@pytest.fixture
def fangate(tmp_path):
    def run(*arguments, **variables):
        return subprocess.run(
            [BINARY, *arguments],
            cwd=tmp_path,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    return run


@pytest.fixture
def check(fangate, tmp_path):
    """Returns the lines that --check has to say about a file."""

    def run(text, **variables):
        (tmp_path / "g.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = fangate("--check", "-c", "g.conf", **variables)
        expected = (1, "") if result.stderr else (0, "g.conf: ok\n")
        assert (result.returncode, result.stdout) == expected, result.stderr
        return result.stderr.splitlines()

    return run
