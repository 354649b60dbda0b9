/* The status of an inner call, saved until the outer call can end with it. `status.endpoint` is
 * valid for only one turn of the loop, so an outer call that waits longer must copy the name. */
#pragma once

#include "rpc/call/call.h"

#include <stdlib.h>

struct saved_status {
    struct status status;
    struct endpoint_copy {
        struct task release;
        char name[];
    } * copy;
};

/* Makes `status.endpoint` valid until saved_status_fini, or NULL if memory runs out. Call once. */
static inline void saved_status_copy_endpoint(struct saved_status *saved) {
    const char *name = saved->status.endpoint;
    if (!name)
        return;
    size_t size = strlen(name) + 1;
    saved->copy = malloc(sizeof *saved->copy + size);
    saved->status.endpoint = saved->copy ? memcpy(saved->copy->name, name, size) : NULL;
}

static inline void endpoint_copy_free(struct task *task) {
    free(CONTAINER_OF(task, struct endpoint_copy, release));
}

/* Frees the copy only at the end of the turn, because other statuses may still borrow it. */
static inline void saved_status_fini(struct saved_status *saved, struct loop *loop) {
    status_fini(&saved->status);
    if (!saved->copy)
        return;
    saved->copy->release = (struct task){.run = endpoint_copy_free};
    loop_defer_flush(loop, &saved->copy->release);
}
