/* What the calls of fangate.v1.Engine and fangate.v1.Objects share: a responder that goes over
 * large messages on the engine's priority pool, and outlives its completion until that is done. */
#pragma once

#include "engine/progress.h"
#include "engine/scheduler/job.h"
#include "gateway/routing/router.h"
#include "rpc/grpc/server_call.h"

struct engine_call;

typedef void engine_call_fn(struct engine_call *call);

struct engine_call_ops {
    size_t size; /* Of the embedder, which starts with its engine_call and is zeroed. */
    /* It takes any number of messages. Otherwise it takes exactly one, which is read only once the
     * request has ended soundly. */
    bool is_stream;

    /* Optional. Reads `message`, on any thread. */
    engine_call_fn *read;
    /* Then, on the loop. No more come until engine_call_next. */
    engine_call_fn *on_message;
    engine_call_fn *on_end;  /* Only for a stream. */
    engine_call_fn *on_sent; /* After engine_call_send. */
    /* After engine_call_watch. Passes `holder` to job_set_stalled if its client is stalled, and
     * returns whether it is. */
    bool (*check_for_stall)(struct engine_call *call, struct slot_holder *holder);

    /* Optional, as in call_ops. Only `fini` is sure that no other thread is at work. */
    void (*describe)(struct engine_call *call, struct string *out);
    engine_call_fn *stop, *fini;
};

struct engine_call {
    struct server_call server_call;
    const struct engine_call_ops *ops;
    struct engine *engine;
    struct loop *loop;
    enum priority priority;
    size_t message_size;
    struct text device;   /* A Gather's target, which overrides the message's; or empty. */
    uint64_t own_copy;    /* For a Get: see peer_own_copy. */
    struct text message;  /* Until engine_call_drop_message. */
    struct status ending; /* Once it has ended: what its unfinished work fails with. */

    /* The loop's only, and only until the call completes. */
    struct router *router;
    const struct request *request;
    struct progress progress; /* For check_for_stall. */

    /* The rest is private. */
    struct buffer held;  /* The message. */
    struct string reply; /* A large one, while it is sent. */
    struct budget_account *account;
    size_t work_done; /* Since it last waited for a step. */
    struct task resuming, sent;
    struct timer check;
    struct slot_holder holder;
    char device_storage[32];
    struct list offloaded; /* Of engine_work. */
    bool has_had_message, has_ended, is_completed;
    struct engine_work {
        struct offload_job job;
        struct link link;
        struct engine_call *call;
        engine_call_fn *work, *then;
    } reading;
};

/* NULL when memory runs out. */
struct engine_call *engine_call_new(const struct engine_call_ops *ops,
                                    const struct destination *destination,
                                    const struct request *request, struct caller *caller);

static inline struct call *engine_call_base(struct engine_call *call) {
    return call ? &call->server_call.call : NULL;
}

/* Does `work`, on another thread if it goes over `size` bytes and those are many. Then does `then`
 * on the loop, unless the call has ended. `storage` is busy until then. */
void engine_call_do(struct engine_call *call, struct engine_work *storage, size_t size,
                    engine_call_fn *work, engine_call_fn *then);

void engine_call_drop_message(struct engine_call *call);
/* For a stream: drops the message, and asks for the next. */
void engine_call_next(struct engine_call *call);

/* As server_call_stream. `start` may be of any size if `rest` is empty. */
void engine_call_send(struct engine_call *call, struct string *start, struct text rest);

/* Calls check_for_stall now and then, until the call ends. The call is evicted if its client is
 * stalled and another lacks the device memory that it holds. */
void engine_call_watch(struct engine_call *call);

static inline void engine_call_stop_watching(struct engine_call *call) {
    timer_stop(&call->check);
}

/* The same check, at once. */
void engine_call_check(struct engine_call *call);
/* Ends a call whose client is stalled. `resource` is what others lack. Not from inside a call's
 * operation. */
void engine_call_evict(struct engine_call *call, const char *resource);
