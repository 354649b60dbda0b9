"""docs/reference/configuration.md agrees with the option table."""

import re
import shutil

from config_support import SAMPLE
from gateway import BINARY, ROOT
from proxy_support import run

pytest_plugins = ["config_support"]

PAGE = ROOT / "docs/reference/configuration.md"


def test_the_reference_is_up_to_date(tmp_path):
    copy = shutil.copy(PAGE, tmp_path / PAGE.name)
    run(PAGE.with_name("generate"), BINARY, copy)
    is_current = copy.read_text() == PAGE.read_text()
    assert is_current, f"{PAGE.name} is stale; run: docs/reference/generate {BINARY}"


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
    rows = re.findall(r"^\| `(\S+)` \| ?`?([^`|]*?)`? \|", PAGE.read_text(), re.MULTILINE)
    assert len(keys) > 40 and dict(rows) == keys


def test_the_stated_range_of_each_limit_is_what_the_loader_accepts(check):
    row = r"^\| `limits\.(\w+)` .* from (\d+)(\w*) to (\d+)(\w*)"
    ranges = re.findall(row, PAGE.read_text(), re.MULTILINE)
    assert len(ranges) == PAGE.read_text().count("| `limits.") > 0
    for key, low, low_unit, high, high_unit in ranges:
        values = [f"{int(low) - 1}{low_unit}", low + low_unit]
        values += [high + high_unit, f"{int(high) + 1}{high_unit}"]
        errors = [check(f"{SAMPLE}limits: {{{key}: {value}}}") for value in values]
        assert [len(lines) for lines in errors] == [1, 0, 0, 1], key
