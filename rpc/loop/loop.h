/* One thread's event loop. A turn handles ready sockets, timers and posted tasks, then runs
 * deferred tasks, then lets connections prepare their output, then flushes it. So everything that a
 * turn produces for a connection is sent in one write.
 *
 * Only loop_post may be called from another thread. */
#pragma once

#include "rpc/base/buffer.h"
#include "rpc/base/list.h"
#include "rpc/loop/timer_heap.h"

/* Times are nanoseconds on the monotonic clock. */
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)
#define NEVER INT64_MAX

static inline int64_t time_min(int64_t a_ns, int64_t b_ns) {
    return a_ns < b_ns ? a_ns : b_ns;
}

static inline int64_t time_max(int64_t a_ns, int64_t b_ns) {
    return a_ns > b_ns ? a_ns : b_ns;
}

struct event_base;
struct loop;

/* Deferred work. The owner embeds the task, and cancels it before freeing it. */
struct task {
    void (*run)(struct task *task); /* May free the task, or queue it again. */
    struct link link;
};

struct timer {
    void (*on_due)(struct timer *timer); /* May free the timer, or start it again. */
    struct timer_node node;
};

struct loop *loop_new(void);
void loop_free(struct loop *loop);
struct event_base *loop_base(struct loop *loop);

/* Runs one turn. With `may_wait`, first sleeps until there is work. */
void loop_turn(struct loop *loop, bool may_wait);

/* Runs `task` later in this turn, in the order of deferral. A queued task keeps its place. */
void loop_defer(struct loop *loop, struct task *task);
/* Like loop_defer, but `task` runs only once no deferred task is left. */
void loop_defer_output(struct loop *loop, struct task *task);
/* Like loop_defer, but `task` runs at the end of the turn, after all output tasks. */
void loop_defer_flush(struct loop *loop, struct task *task);

/* For work whose size a peer chooses. `task` processes about LOOP_STEP_SIZE bytes and queues itself
 * again. Steps run round-robin within a bounded part of each turn, so they cannot starve calls. */
void loop_defer_step(struct loop *loop, struct task *task);
enum { LOOP_STEP_SIZE = 64 << 10 };

/* Runs the deferred and output tasks now, while their data is still in the CPU cache. Call it only
 * directly from an event callback, when no call or session is in the middle of an operation. */
void loop_run_deferred(struct loop *loop);

static inline void task_cancel(struct task *task) {
    link_remove(&task->link);
}

/* Runs `task` on the loop's thread, in the order of posting. A posted task cannot be cancelled, and
 * must not be posted again before it runs. */
void loop_post(struct loop *loop, struct task *task);

/* The current time, for code that has no loop. loop_advance does not affect it. */
int64_t clock_now(void);

int64_t loop_now(const struct loop *loop);
/* A time that is read once per turn, for callers that need it often but only roughly. */
int64_t loop_recent(struct loop *loop);
/* Returns the time `delay_ns` from now, or NEVER on overflow. */
int64_t loop_after(const struct loop *loop, int64_t delay_ns);

/* For tests: freezes the loop's clock, advances it, and fires the timers that are due. */
void loop_advance(struct loop *loop, int64_t delay_ns);

/* Starts or reschedules a timer. A `due_ns` of NEVER stops the timer. A timer that is started from
 * a timer's callback fires in a later turn, even if it is already due, so timers cannot hold the
 * loop. */
void timer_start(struct timer *timer, struct loop *loop, int64_t due_ns);

static inline void timer_start_in(struct timer *timer, struct loop *loop, int64_t delay_ns) {
    timer_start(timer, loop, loop_after(loop, delay_ns));
}

static inline bool timer_is_running(const struct timer *timer) {
    return timer->node.slot != NULL;
}

static inline void timer_stop(struct timer *timer) {
    if (timer_is_running(timer))
        timer_heap_remove(&timer->node);
}

enum { LOOP_READ_SIZE = 256 << 10 };

/* Returns LOOP_READ_SIZE bytes to read into, valid until the next call, and sets `*chunk` to their
 * chunk. `*chunk` is NULL once stalled streams have pinned the whole pool. Later reads are then
 * copied, so a few held bytes cannot pin unbounded memory. */
uint8_t *loop_read_space(struct loop *loop, struct chunk **chunk);

/* Returns a separate LOOP_READ_SIZE bytes, for use within one callback. */
uint8_t *loop_scratch(struct loop *loop);
