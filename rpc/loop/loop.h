/* One thread's event loop. A turn handles what is ready (sockets, timers, mail), then runs the
 * tasks which that deferred, then has connections prepare their output, then flushes them: so all
 * that a turn produced for a connection leaves in one write.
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

struct event_base;
struct loop;

/* Work for later. Its owner embeds it, and cancels it before freeing it. */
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

/* One turn. With `may_wait` it first sleeps until there is something to do. */
void loop_turn(struct loop *loop, bool may_wait);

/* Runs `task` later in this turn, in the order of deferral. A queued task keeps its place. */
void loop_defer(struct loop *loop, struct task *task);
/* The same, but only once no deferred task is left. */
void loop_defer_output(struct loop *loop, struct task *task);
/* The same, but last of all, at the end of the turn. */
void loop_defer_flush(struct loop *loop, struct task *task);

/* For work whose size a peer chooses. `task` does a step of it, of LOOP_STEP_SIZE bytes or about as
 * long, and queues itself again. Such tasks take turns, and share a bounded part of each turn, so
 * no amount of them keeps other calls waiting. */
void loop_defer_step(struct loop *loop, struct task *task);
enum { LOOP_STEP_SIZE = 64 << 10 };

/* Runs the deferred tasks and output now, while what they touch is still in the CPU's cache. Only
 * from an event's own callback, when no call or session is in mid-operation. */
void loop_settle(struct loop *loop);

static inline void task_cancel(struct task *task) {
    link_remove(&task->link);
}

/* Runs `task` on the loop's thread, in the order of posting. It cannot be cancelled, and must not
 * be posted again before it runs. */
void loop_post(struct loop *loop, struct task *task);

/* For code that has no loop. Tests cannot stop it. */
int64_t clock_now(void);

int64_t loop_now(const struct loop *loop);
/* A time in this turn, for those who need it often and only roughly. */
int64_t loop_recent(struct loop *loop);
/* `delay_ns` from now, or NEVER if the clock cannot count that far. */
int64_t loop_after(const struct loop *loop, int64_t delay_ns);

/* For tests: stops the clock if it was running, moves it on, and fires the timers that are due. */
void loop_advance(struct loop *loop, int64_t delay_ns);

/* Starts or moves a timer. NEVER stops it. */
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

/* LOOP_READ_SIZE bytes to read into, until the next call. `*chunk` is set to what a slice of them
 * should name: NULL once stalled streams have pinned the whole pool, so that later reads are
 * copied and a few held bytes cannot pin memory without bound. */
uint8_t *loop_read_space(struct loop *loop, struct chunk **chunk);

/* Another LOOP_READ_SIZE bytes, for use within one callback. */
uint8_t *loop_scratch(struct loop *loop);
