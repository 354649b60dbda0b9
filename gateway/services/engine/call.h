/* What the calls of fangate.v1.Engine and fangate.v1.Objects share: a responder that goes over
 * large messages on the engine's priority pool, and outlives its completion until that is done. */
#pragma once

#include "engine/job.h"
#include "gateway/router.h"
#include "rpc/grpc/responder.h"

struct engine_call;

typedef void engine_call_fn(struct engine_call *call);

struct engine_call_ops {
    size_t size;    /* Of the embedder, which starts with its engine_call and is zeroed. */
    bool is_stream; /* It takes any number of messages, and not exactly one. */

    /* Optional. Reads `message`, on any thread. */
    engine_call_fn *read;
    /* Then, on the loop. No more come until engine_call_next. */
    engine_call_fn *on_message;
    engine_call_fn *on_end;  /* Only for a stream. */
    engine_call_fn *on_sent; /* After responder_stream. */

    /* Optional, as in call_ops. Only `fini` is sure that no other thread is at work. */
    void (*describe)(struct engine_call *call, struct string *out);
    engine_call_fn *stop, *fini;
};

struct engine_call {
    struct responder responder;
    const struct engine_call_ops *ops;
    struct engine *engine;
    struct loop *loop;
    enum priority priority;
    size_t message_size;
    struct text device;   /* A Gather's target, which overrides the message's; or empty. */
    uint64_t own_copy;    /* For a Get: see peer_own_copy. */
    struct text message;  /* Until engine_call_next. */
    struct status ending; /* Once it has ended: what its unfinished work fails with. */

    /* The loop's only, and only until the call completes. */
    struct router *router;
    const struct request *request;

    /* The rest is private. */
    struct buffer pieces;
    char *joined;
    char device_storage[32];
    size_t chores_away;
    bool has_had_message, is_completed;
    struct chore {
        struct task task;
        struct engine_call *call;
        engine_call_fn *work, *then;
    } reading;
};

/* NULL when memory runs out. */
struct engine_call *engine_call_new(const struct engine_call_ops *ops,
                                    const struct destination *destination,
                                    const struct request *request, struct caller *caller);

static inline struct call *engine_call_base(struct engine_call *call) {
    return call ? &call->responder.call : NULL;
}

/* Does `work`, on another thread if it goes over `size` bytes and those are many. Then does `then`
 * on the loop, unless the call has ended. `chore` is busy until then. */
void engine_call_do(struct engine_call *call, struct chore *chore, size_t size,
                    engine_call_fn *work, engine_call_fn *then);

/* Lets go of the message, and asks for the next. */
void engine_call_next(struct engine_call *call);
