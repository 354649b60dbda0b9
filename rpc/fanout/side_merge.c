#include "rpc/fanout/side_merge.h"

#include <stdlib.h>

struct side_merge {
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

struct side_merge *side_merge_new(struct container *container, const struct merge_plan *plan,
                                  struct schema *schema) {
    struct side_merge *side = malloc(sizeof *side + container->member_count * sizeof(struct text));
    if (side)
        *side = (struct side_merge){.container = container,
                                    .loop = container->call.loop,
                                    .plan = *plan,
                                    .schema = schema_retain(schema)};
    return side;
}

void side_merge_release(struct side_merge *side) {
    if (!side)
        return;
    side->container = NULL;
    if (side->is_away)
        return;
    schema_release(side->schema);
    buffer_clear(&side->bytes);
    status_fini(&side->status);
    string_fini(&side->merged);
    free(side);
}

void side_merge_add(struct side_merge *side, struct buffer *reply) {
    side->replies[side->reply_count++] = (struct text){.length = reply->length};
    buffer_splice(&side->bytes, reply);
}

static void on_return(struct task *task) {
    struct side_merge *side = CONTAINER_OF(task, struct side_merge, task);
    side->is_away = false;
    if (side->container)
        container_resume(side->container);
    else
        side_merge_release(side);
}

static void apply(struct task *task) {
    struct side_merge *side = CONTAINER_OF(task, struct side_merge, task);
    size_t length = side->bytes.length;
    char *joined = malloc(length);
    if (joined) {
        buffer_peek(&side->bytes, joined, length);
        for (size_t i = 0, at = 0; i < side->reply_count; at += side->replies[i++].length)
            side->replies[i].data = joined + at;
    }
    side->status = joined
                       ? merge_apply(&side->plan, side->replies, side->reply_count, &side->merged)
                       : status_cannot_hold();
    free(joined);
    task->run = on_return;
    loop_post(side->loop, task);
}

void side_merge_start(struct side_merge *side, struct offload *offload) {
    side->is_away = true;
    side->task.run = apply;
    if (!offload->submit(offload, &side->task))
        apply(&side->task);
}

struct status side_merge_take(struct side_merge *side, struct string *merged) {
    *merged = side->merged;
    side->merged = (struct string){0};
    return status_take(&side->status);
}
