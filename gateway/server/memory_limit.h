/* Brings the memory budget back within `limits.buffered_bytes`, by the rule in rpc/call/usage.h. */
#pragma once

#include "gateway/server/overload.h"

struct memory_limit {
    struct overload overload;      /* The owner adds the reactors to it, and closes it. */
    _Atomic int64_t next_round_ns; /* Private. */
};

/* There is one in a process. False when memory runs out; it must be finished in either case. */
MUST_USE bool memory_limit_init(struct memory_limit *limit, size_t reactor_count);
/* Once no other thread is running. */
void memory_limit_fini(struct memory_limit *limit);
