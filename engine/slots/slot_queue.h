/* One device's slots, and the queue for them. Slot queues are the only state that reactors share on
 * the call path. Any thread may use one, and each has its own lock.
 *
 * A call that finds no free slot makes a slot_request, which may join several queues. The first
 * queue to free a slot claims the request, and posts the grant to the request's loop.
 *
 * A holder that is not using its slot makes a slot_offer. When a request waits, the queue picks an
 * offer and preempts the holder on the holder's loop. */
#pragma once

#include "engine/slots/queue.h"
#include "rpc/base/counter.h"
#include "rpc/loop/loop.h"

/* Follows "the queue is full" in the error message of a displaced call. */
#define SLOT_QUEUE_DISPLACED \
    ", and this call gave way to one of a higher priority, or of a client with fewer calls there"

enum on_cancel { ON_CANCEL_RELEASE, ON_CANCEL_HOLD };

struct slot_queue_settings {
    const char *name;
    size_t slots, queue_limit;
    enum on_cancel on_cancel;
    int64_t hold_limit_ns;
};

struct slot_queue_load {
    size_t running, queued; /* `queued` excludes provisional requests. */
};

/* Copies `settings` and the name. Returns the only reference, or NULL when memory runs out. */
struct slot_queue *slot_queue_new(const struct slot_queue_settings *settings);
struct slot_queue *slot_queue_retain(struct slot_queue *queue);
/* Drops a reference. The queue lives until all its slots are returned. Accepts NULL. */
void slot_queue_release(struct slot_queue *queue);
/* True if anything except the caller's one reference keeps the queue alive. */
bool slot_queue_is_in_use(struct slot_queue *queue);
/* Counts the live queues in the process, including any whose slot was never returned. */
size_t slot_queue_count(void);

/* Changes every setting but the name. Running and queued calls stay, even beyond the new limits. */
void slot_queue_configure(struct slot_queue *queue, const struct slot_queue_settings *settings);
/* The returned name lives as long as the queue. */
struct slot_queue_settings slot_queue_settings(struct slot_queue *queue);
struct slot_queue_load slot_queue_load(struct slot_queue *queue);
/* Returns the histogram of waits for a slot, which lives as long as the queue. */
const struct histogram *slot_queue_waits(const struct slot_queue *queue);

/* While several processes share the devices, as in an upgrade, a quota limits how many of a queue's
 * slots this process may use. Offers are picked until the process is within its quota. */
struct slot_demand {
    const char *name;
    size_t slots, running, queued, provisional;
    size_t offered; /* How many of the running calls could be preempted. */
};

/* Returns a queue's quota. Runs under the queue's lock. */
typedef size_t slot_quota_fn(void *argument, const struct slot_demand *demand);

/* Sets the quota of every queue in the process. Queues that are made later start with zero. NULL
 * lifts the quotas. It needs the engine lock, so call it through engine_set_slot_quotas. */
void slot_queues_set_quotas(slot_quota_fn *choose, void *argument);

/* Takes a slot if one is free. No slot is free while a request waits. */
MUST_USE bool slot_queue_try_take(struct slot_queue *queue);
/* Returns a slot, which goes straight to the first request, in the order of queue.h. */
void slot_queue_return_slot(struct slot_queue *queue);

/* Records that a call succeeded after holding its slot for `taken_ns`. */
void slot_queue_note_success(struct slot_queue *queue, uint64_t method, int64_t taken_ns);
/* Records that a call missed its deadline after holding its slot for `taken_ns`. */
void slot_queue_note_miss(struct slot_queue *queue, uint64_t method, int64_t taken_ns,
                          int64_t now_ns);

/* The owner of a slot_request embeds this. */
struct slot_waiter {
    enum priority priority;
    int64_t arrival_ns;
    /* Runs from the task queue. The waiter now holds a slot of `queue`. Its request is freed. */
    void (*on_grant)(struct slot_waiter *waiter, struct slot_queue *queue);
    /* Runs instead if another call displaced the request's last position: see queue_victim. */
    void (*on_displaced)(struct slot_waiter *waiter, struct slot_queue *queue);
    uintptr_t client; /* From queue_client_of. */
    /* The waiter wants a slot only if no ordinary request does, and does not count as queued. The
     * newest provisional request goes first, since older ones have been silent for longer. */
    bool is_provisional;
    uint64_t method; /* A hash of the request's path. */
    int64_t deadline_ns;
};

/* True if a call that has just got a slot should be dropped: latency_history_shed says that it
 * cannot finish in time, and a waiting call still can. */
MUST_USE bool slot_queue_shed(struct slot_queue *queue, const struct slot_waiter *waiter,
                              int64_t now_ns);

/* True if a provisional request that arrived after `arrival_ns` is waiting. */
bool slot_queue_has_newer_provisional(struct slot_queue *queue, int64_t arrival_ns);

/* Returns a request for up to `position_count` queues, or NULL when memory runs out. Use it only on
 * `loop`. If `loop` is NULL, on_grant runs at once, on the thread that frees the slot. The caller
 * must then guard every use of those queues with one lock of its own, as the engine does. */
struct slot_request *slot_request_new(struct loop *loop, struct slot_waiter *waiter,
                                      size_t position_count);

/* Joins `queue`, using the position `index`. Does nothing if that position is in use. Returns false
 * if the queue is full and no call can be displaced. A call that `was_admitted` always fits. */
MUST_USE bool slot_request_join(struct slot_request *request, size_t index,
                                struct slot_queue *queue, bool was_admitted);

/* Leaves every queue and frees the request. on_grant does not fire: a grant that was already posted
 * is returned when it arrives (rule L13). Accepts NULL. */
void slot_request_withdraw(struct slot_request *request);

/* The owner of a slot_offer embeds this. */
struct slot_holder {
    /* Runs from the task queue when a request wants the slot. The offer is then gone. The holder
     * returns the slot, unless it has begun to use it since. */
    void (*on_preempt)(struct slot_holder *holder);
};

/* Restartable offers are picked first. Within a kind, the client with the most goes first. */
enum offer_kind {
    OFFER_RESTARTABLE, /* The call loses nothing, and waits for another slot. */
    OFFER_STALLED,     /* The call fails. */
    OFFER_KIND_COUNT,
};

/* Offers the holder's slot. Use the offer only on `loop`. Returns NULL when memory runs out. */
struct slot_offer *slot_offer_new(struct slot_queue *queue, struct loop *loop,
                                  struct slot_holder *holder, uintptr_t client,
                                  enum offer_kind kind);
/* Frees the offer. on_preempt does not fire. Accepts NULL. */
void slot_offer_withdraw(struct slot_offer *offer);

/* Puts a client's queued calls behind the others of their priority. */
void slot_queue_demote(struct slot_queue *queue, uintptr_t client);
