"""docs/reference/configuration.md agrees with the option table."""

import re
import shutil

from gateway import BINARY, ROOT
from proxy_support import run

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
