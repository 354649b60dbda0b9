/* Threads for short work that would hold up a loop, such as copying or merging megabytes. */
#pragma once

#include "rpc/loop/loop.h"

/* Bytes beyond which a pass over them is worth two wake-ups. */
enum { OFFLOAD_FROM = 256 << 10 };

struct offload {
    /* Runs `task` on another thread, which may loop_post it back. It cannot be cancelled. False if
     * there is no thread for it. Any thread may call this. */
    bool (*submit)(struct offload *offload, struct task *task);
};
