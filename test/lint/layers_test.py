"""The check of the layers' order finds each kind of mistake, and only those."""

import subprocess
from pathlib import Path

import pytest

LAYERS = "# A comment.\n\nlib/low/  Low\nlib/high/  High\napp/part/  A part\napp/  The top\n"


@pytest.mark.parametrize(
    "file, line, complaint",
    [
        ("lib/high/a.c", '#include "lib/low/b.h"', ""),
        ("lib/low/inner/a.c", '#include "lib/low/b.h"', ""),
        ("app/main.c", '#include "app/part/b.h"', ""),
        ("lib/low/a.c", "#include <sys/socket.h>", ""),
        ("lib/low/a.h", '#include "lib/high/b.h"', "lib/low/a.h:1: lib/low/ may not include"),
        ("lib/low/inner/a.c", "# include <lib/high/inner/b.h>", "may not include"),
        ("app/part/a.c", '#include "app/b.h"', "may not include"),
        ("lib/low/a.c", '#include "../high/b.h"', "by its path from the root"),
        ("lib/new/a.c", "", "add lib/new/ to layers.txt"),
        ("app/new/a.c", "", "add app/new/ to layers.txt"),
        ("lib/loose.c", "", "add lib/ to layers.txt"),
    ],
)
def test_a_file_is_judged_by_its_layer(tmp_path, file, line, complaint):
    (tmp_path / "layers.txt").write_text(LAYERS)
    for folder in "lib/low", "lib/high", "app/part", Path(file).parent:
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text(f"{line}\n")
    done = subprocess.run(
        [Path(__file__).with_name("layers"), tmp_path], capture_output=True, text=True
    )
    assert done.returncode == bool(complaint) and complaint in done.stderr
