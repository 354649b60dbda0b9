"""Tests each limit of docs/reference/limits.md at its value, at one more, and far beyond it.

The gateway's memory is capped, except under a sanitizer, whose shadow memory exceeds any cap.
"""

import re
import resource

from gateway import IS_SANITIZED

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
CAP = 256 * MIB
LOCAL = "routes: [{match: /, upstream: local}]\n"


def capped(gateway, cap=CAP):
    if not IS_SANITIZED:
        resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA, (cap, cap))
    return gateway


def assert_bound(attempt, limit, far, cause):
    """`attempt` returns the refusal, if any. The valid size goes last, to show the recovery."""
    for size in limit + 1, far:
        assert re.search(cause, attempt(size) or "accepted"), size
    assert not attempt(limit)
