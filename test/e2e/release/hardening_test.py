"""A release build is hardened, as its ELF headers and imports show."""

import re

import pytest

from gateway import BINARY, IS_SANITIZED
from proxy_support import run

MARKS = {
    "position independence": r"\(FLAGS_1\).*\bPIE\b",
    "read-only relocations": r"GNU_RELRO",
    "binding at start": r"\(FLAGS_1\).*\bNOW\b",
    "a stack that cannot be executed": r"GNU_STACK .* RW  ",
    "the stack protector": r"\b__stack_chk_fail\b",
    "FORTIFY": r"\b__v?snprintf_chk\b",
}


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer's build is not a release")
def test_the_binary_is_hardened():
    elf = run("readelf", "--wide", "--segments", "--dynamic", "--dyn-syms", BINARY, text=True)
    assert [name for name, mark in MARKS.items() if not re.search(mark, elf)] == []
