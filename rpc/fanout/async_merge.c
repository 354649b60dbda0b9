#include "rpc/fanout/async_merge.h"

#include <stdlib.h>

struct async_merge {
    struct container *container; /* The loop's only. NULL once released. */
    bool is_away;                /* Likewise. */

    /* The rest goes with `task`. */
    struct loop *loop;
    struct task task;
    struct merge_plan plan;
    struct schema *schema;
    struct buffer bytes; /* Every reply, end to end. The other thread only reads it. */
    struct status status;
    struct string merged;
    size_t reply_count;
    struct text replies[];
};

struct async_merge *async_merge_new(struct container *container, const struct merge_plan *plan,
                                    struct schema *schema) {
    struct async_merge *async =
        malloc(sizeof *async + container->member_count * sizeof(struct text));
    if (async)
        *async = (struct async_merge){.container = container,
                                      .loop = container->call.loop,
                                      .plan = *plan,
                                      .schema = schema_retain(schema)};
    return async;
}

void async_merge_release(struct async_merge *async) {
    if (!async)
        return;
    async->container = NULL;
    if (async->is_away)
        return;
    schema_release(async->schema);
    buffer_clear(&async->bytes);
    status_fini(&async->status);
    string_fini(&async->merged);
    free(async);
}

void async_merge_add(struct async_merge *async, struct buffer *reply) {
    async->replies[async->reply_count++] = (struct text){.length = reply->length};
    buffer_splice(&async->bytes, reply);
}

static void on_return(struct task *task) {
    struct async_merge *async = CONTAINER_OF(task, struct async_merge, task);
    async->is_away = false;
    if (async->container)
        container_resume(async->container);
    else
        async_merge_release(async);
}

static void apply(struct task *task) {
    struct async_merge *async = CONTAINER_OF(task, struct async_merge, task);
    size_t length = async->bytes.length;
    char *joined = malloc(length);
    if (joined) {
        buffer_peek(&async->bytes, joined, length);
        for (size_t i = 0, at = 0; i < async->reply_count; at += async->replies[i++].length)
            async->replies[i].data = joined + at;
    }
    async->status =
        joined ? merge_apply(&async->plan, async->replies, async->reply_count, &async->merged)
               : status_cannot_hold();
    free(joined);
    task->run = on_return;
    loop_post(async->loop, task);
}

void async_merge_start(struct async_merge *async, struct offload *offload) {
    async->is_away = true;
    async->task.run = apply;
    if (!offload->submit(offload, &async->task))
        apply(&async->task);
}

struct status async_merge_take(struct async_merge *async, struct string *merged) {
    *merged = async->merged;
    async->merged = (struct string){0};
    return status_take(&async->status);
}
