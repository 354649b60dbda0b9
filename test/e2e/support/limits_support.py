"""For trying the bounds of docs/limits.md: each met exactly, passed by one, and passed by far.

The gateway's memory is capped, unless it has a sanitizer, whose shadow no cap could hold.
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
    """`attempt` returns why it was refused, or nothing. Last, the refusals have done no harm."""
    for size in limit + 1, far:
        assert re.search(cause, attempt(size) or "accepted"), size
    assert not attempt(limit)
