/* Evicts calls when `limits.buffered_bytes` is exceeded, by the rule in rpc/call/usage.h. */
#pragma once

#include "gateway/server/overload.h"

struct memory_limit {
    struct overload overload;      /* The owner adds the reactors to it, and closes it. */
    _Atomic int64_t next_round_ns; /* Private. */
};

/* A process has one instance. Returns false when memory runs out. Needs a fini in either case. */
MUST_USE bool memory_limit_init(struct memory_limit *limit, size_t reactor_count);
/* Call it once no other thread is running. */
void memory_limit_fini(struct memory_limit *limit);
