/* The one interface to a call in progress. An upstream stream, a dispatch that waits for a device
 * and a container of other calls all implement it, and every front end drives it.
 *
 *     caller ── call_start, call_send, call_half_close, call_credit, call_cancel ──> call
 *     caller <─────────────── on_head, on_data, on_credit, on_done ───────────────── call
 *
 * A call belongs to one loop. Its contract:
 *
 * 1. Every call that was created completes: on_done fires exactly once, from the loop's task queue
 *    and never from inside another function here. The call then frees itself.
 * 2. The first ending wins. From then on only on_done is delivered, and every operation, a cancel
 *    included, is harmless and does nothing.
 * 3. A call that ends cancels the calls that it made, and they complete before it does. So a call
 *    may lend them anything it has, and it borrows its own request until on_done.
 * 4. Nothing calls up from inside a call down, except that call_send may credit at once. A caller
 *    may do anything to the call from inside any callback but on_done.
 * 5. Sending never fails or waits. Flow control is by credit: each side reports the bytes that it
 *    has moved on, and the sender stops when too many are uncredited. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/call/status.h"
#include "rpc/loop/loop.h"

/* How much a call that produces bytes lets go uncredited before it holds back. */
enum { CALL_WINDOW = 512 << 10 };

/* Embedded by whoever makes a call. Arguments are on loan until the callback returns. */
struct caller {
    const struct caller_ops *ops;
};

struct caller_ops {
    /* At most once, before any data. It does not come when the reply is only a status. */
    void (*on_head)(struct caller *caller, const struct headers *head);
    /* Reply bytes, with no regard to message boundaries. Answer with call_credit. */
    void (*on_data)(struct caller *caller, struct slice data);
    /* That many more request bytes have moved on. */
    void (*on_credit)(struct caller *caller, size_t length);
    /* The caller may keep the status, with status_take. */
    void (*on_done)(struct caller *caller, struct status *status);
};

enum call_state { CALL_NEW, CALL_OPEN, CALL_HALF_CLOSED, CALL_ENDED };

/* Embedded by each implementation. */
struct call {
    const struct call_ops *ops;
    struct caller *caller;
    struct loop *loop;
    enum call_state state;
    struct status status; /* Valid once it has ended. */
    struct timer deadline;
    struct task completion;
};

/* Any of these but `free` may be NULL. Only `stop` and `free` are called after the ending. */
struct call_ops {
    void (*start)(struct call *call);
    void (*send)(struct call *call, struct slice data);
    void (*half_close)(struct call *call);
    void (*credit)(struct call *call, size_t length);
    /* Adds what the call is waiting for, as in "a slot on gpu0", to a deadline's message. */
    void (*describe)(struct call *call, struct string *out);
    /* Once, at the ending, started or not: leave queues, reset streams, cancel inner calls. */
    void (*stop)(struct call *call);
    /* Once, after on_done. */
    void (*free)(struct call *call);
};

/* Returns the call for a request, not yet started, and may first edit the request. A refusal is a
 * call that has already ended. Returns NULL when memory runs out. */
struct request;
typedef struct call *call_open_fn(void *argument, struct request *request, struct caller *caller);

/* For callers. */

void call_start(struct call *call);
void call_half_close(struct call *call);

static inline bool call_has_ended(const struct call *call) {
    return call->state == CALL_ENDED;
}

static inline void call_send(struct call *call, struct slice data) {
    if (call_has_ended(call) || data.length == 0)
        return;
    CHECK(call->state == CALL_OPEN);
    if (call->ops->send)
        call->ops->send(call, data);
}

/* Sends all that a buffer holds, and leaves it there. */
void call_send_buffer(struct call *call, const struct buffer *buffer);

/* That many more reply bytes have moved on. */
static inline void call_credit(struct call *call, size_t length) {
    if (!call_has_ended(call) && length && call->ops->credit)
        call->ops->credit(call, length);
}

/* Ends the call as CANCELLED. Accepts NULL. */
void call_cancel(struct call *call);

/* Ends the call as DEADLINE_EXCEEDED at that time. NEVER lifts the deadline. */
void call_set_deadline(struct call *call, int64_t deadline_ns);

void call_describe(struct call *call, struct string *out);

/* A call that has already ended with `status`. NULL when memory runs out. */
struct call *call_new_ended(struct loop *loop, struct caller *caller, struct status status);

/* For callers and implementations alike. */

/* Ends the call with `status`, which it takes in any case. */
void call_end(struct call *call, struct status status);
/* The same as call_end with status_take, and two copies fewer. */
void call_end_taking(struct call *call, struct status *status);
COLD PRINTF_LIKE(3) void call_fail(struct call *call, enum rpc_code code, const char *format, ...);
/* RESOURCE_EXHAUSTED, for a failed allocation or a spent budget. */
COLD void call_fail_to_hold(struct call *call);
/* DEADLINE_EXCEEDED, for whoever notices before the timer does. */
void call_expire(struct call *call);

/* For implementations. */

void call_init(struct call *call, const struct call_ops *ops, struct loop *loop,
               struct caller *caller);

/* From `stop`: cancels a call that this one stands for, and notes its endpoint. Accepts NULL. */
static inline void call_cancel_inner(struct call *call, struct call *inner) {
    call_cancel(inner);
    if (inner)
        call->status.endpoint = inner->status.endpoint;
}

/* Starts an inner call late, and brings it up to date: sends it what this call has been sent so
 * far, which stays in `held`, and then the half-close if that has come. */
void call_start_inner(struct call *call, struct call *inner, const struct buffer *held);

/* Sends for the caller, and for what lies after it in its embedder, ahead of a delivery. */
static inline void call_prefetch_caller(const struct call *call) {
    prefetch(call->caller, 2 * sizeof *call);
}

static inline void call_deliver_head(struct call *call, const struct headers *head) {
    if (!call_has_ended(call))
        call->caller->ops->on_head(call->caller, head);
}

static inline void call_deliver_data(struct call *call, struct slice data) {
    if (!call_has_ended(call) && data.length)
        call->caller->ops->on_data(call->caller, data);
}

static inline void call_deliver_credit(struct call *call, size_t length) {
    if (!call_has_ended(call) && length)
        call->caller->ops->on_credit(call->caller, length);
}

/* Delivers all that a buffer holds, and empties it. */
void call_deliver_buffer(struct call *call, struct buffer *buffer);
