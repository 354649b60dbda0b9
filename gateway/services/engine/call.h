/* The base of the fangate.v1.Engine and fangate.v1.Objects calls: a server_call that reads and
 * writes large messages on the engine's priority pool. It is freed only when that work is done,
 * which may be after the call completes. */
#pragma once

#include "engine/progress.h"
#include "engine/scheduler/job.h"
#include "gateway/routing/router.h"
#include "rpc/grpc/server_call.h"

struct engine_call;

typedef void engine_call_fn(struct engine_call *call);

struct engine_call_ops {
    size_t size; /* Of the struct that starts with the engine_call. It is zeroed. */
    /* If false, the call takes exactly one message, which is read only after the half-close. */
    bool is_stream;

    /* Optional. Parses `message`, on any thread. May set `work_error`. */
    engine_call_fn *read;
    /* Follows `read`, on the loop. No further message arrives until engine_call_next. */
    engine_call_fn *on_message;
    engine_call_fn *on_end;  /* The half-close. Only for a stream. */
    engine_call_fn *on_sent; /* The message of engine_call_send has been sent. */
    /* Returns whether the client is stalled, and if so passes `holder` to job_set_stalled. */
    bool (*check_for_stall)(struct engine_call *call, struct slot_holder *holder);

    /* Optional, as in call_ops. Until `fini`, another thread may still be working on the call. */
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
    /* A Gather's target, which overrides the device in the message. Otherwise empty. */
    struct text device;
    uint64_t own_copy;          /* For a Get: the result of peer_own_copy. */
    struct text message;        /* Valid until engine_call_drop_message. */
    struct status work_error;   /* Work that runs alone may set this, to end the call. */
    struct status abort_status; /* Set when the call ends. Unfinished jobs fail with it. */

    /* Only for use on the loop, and only until the call completes. */
    struct router *router;
    const struct request *request;
    struct progress progress; /* For check_for_stall. */

    /* The rest is private. */
    struct buffer held;  /* Owns the bytes of `message`. */
    struct string reply; /* A large reply, while it is being sent. */
    struct budget_account *account;
    size_t work_done; /* In bytes, since the call last yielded to the loop. */
    struct task resuming, sent;
    struct timer check;
    struct slot_holder holder;
    char device_storage[32];
    bool has_had_message, is_completed;
    struct engine_work {
        struct offload_job job;
        struct engine_call *call;
        engine_call_fn *work, *then;
    } reading, writing;
};

/* Returns NULL when memory runs out. */
struct engine_call *engine_call_new(const struct engine_call_ops *ops,
                                    const struct destination *destination,
                                    const struct request *request, struct caller *caller);

static inline struct call *engine_call_base(struct engine_call *call) {
    return call ? &call->server_call.call : NULL;
}

/* Runs `work`, on the priority pool if it handles a large `size` in bytes. Then runs `then` on the
 * loop, unless `work` sets `work_error` or the call ends while `work` is on the pool. Do not call
 * it again until then. */
void engine_call_offload(struct engine_call *call, size_t size, engine_call_fn *work,
                         engine_call_fn *then);

void engine_call_drop_message(struct engine_call *call);
/* For a stream: drops the message, and resumes reading. */
void engine_call_next(struct engine_call *call);

/* Sends as server_call_stream does. `start` may be of any size if `rest` is empty. */
void engine_call_send(struct engine_call *call, struct string *start, struct text rest);

/* Calls check_for_stall periodically, until the call ends. The call is evicted if its client is
 * stalled and another job needs the device memory that the call holds. */
void engine_call_start_stall_checks(struct engine_call *call);

static inline void engine_call_stop_stall_checks(struct engine_call *call) {
    timer_stop(&call->check);
}

/* Calls check_for_stall now. */
void engine_call_check_stall(struct engine_call *call);
/* Ends a call whose client is stalled. `resource` names what other calls are waiting for. Do not
 * call this from inside a call_ops function. */
void engine_call_evict(struct engine_call *call, const char *resource);
