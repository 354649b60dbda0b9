/* A scarce resource with a number of slots, and the queue for them. Devices are the only state that
 * reactors share on the call path: any thread may use one, and each has its own lock.
 *
 * A call that finds no slot free takes a ticket, and may queue it at several devices. The first of
 * them to free a slot claims the ticket, and that slot is mailed to the ticket's loop.
 *
 * A holder that makes no use of its slot offers it. When a ticket waits, the device picks an offer
 * and tells the holder on its own loop. */
#pragma once

#include "engine/slots/queue.h"
#include "rpc/base/counter.h"
#include "rpc/loop/loop.h"

/* Follows "the queue is full", for a call that lost its place. */
#define DEVICE_DISPLACED \
    ", and this call gave way to one of a higher priority, or of a client with fewer calls there"

enum on_cancel { ON_CANCEL_RELEASE, ON_CANCEL_HOLD };

struct slot_queue_settings {
    const char *name;
    size_t slots, queue_limit;
    enum on_cancel on_cancel;
    int64_t hold_limit_ns;
};

struct slot_queue_load {
    size_t running, queued; /* Provisional tickets are not counted. */
};

/* Copies `settings`, name and all. The caller has the only reference. NULL when memory runs out. */
struct slot_queue *slot_queue_new(const struct slot_queue_settings *settings);
struct slot_queue *slot_queue_retain(struct slot_queue *queue);
/* Lets go of a reference. The device lives on until its slots are all back. Accepts NULL. */
void slot_queue_release(struct slot_queue *queue);
/* Whether anything but the caller's one reference keeps it alive. */
bool slot_queue_is_in_use(struct slot_queue *queue);
/* In the whole process. One whose slot was never given back stays among them. */
size_t slot_queue_count(void);

/* Changes all but the name. Running and queued calls stay, even beyond the new limits. */
void slot_queue_configure(struct slot_queue *queue, const struct slot_queue_settings *settings);
/* Their name lives as long as the device. */
struct slot_queue_settings slot_queue_settings(struct slot_queue *queue);
struct slot_queue_load slot_queue_load(struct slot_queue *queue);
/* How long each slot that it has given was waited for. It lives as long as the device. */
const struct histogram *slot_queue_waits(const struct slot_queue *queue);

/* Takes a slot if one is free, which it never is while a ticket waits. */
MUST_USE bool slot_queue_try_take(struct slot_queue *queue);
/* Gives a slot back. It goes straight to the first ticket, by priority and then arrival. */
void slot_queue_return_slot(struct slot_queue *queue);

/* A call of that kind has succeeded, after having its slot for that long. */
void slot_queue_note_success(struct slot_queue *queue, uint64_t method, int64_t taken_ns);
/* A call of that kind has run out of time, after having its slot for that long. */
void slot_queue_note_miss(struct slot_queue *queue, uint64_t method, int64_t taken_ns,
                          int64_t now_ns);

/* Embedded by whoever waits. */
struct slot_waiter {
    enum priority priority;
    int64_t arrival_ns;
    /* From the task queue. The claimant now has a slot of `device`, and its ticket is gone. */
    void (*on_grant)(struct slot_waiter *waiter, struct slot_queue *queue);
    /* The same, but it has lost its last place, at `device`, to another call: see queue_victim. */
    void (*on_displaced)(struct slot_waiter *waiter, struct slot_queue *queue);
    uintptr_t client; /* From usage_client_id. */
    /* It wants a slot only if no other ticket does. It takes no place in the queue. Of such
     * tickets the newest goes first, since the older have been silent for longer. */
    bool is_provisional;
    uint64_t method;
    int64_t deadline_ns;
};

/* Whether a call that has just got a slot should give it up: by latency_history_shed it cannot
 * finish, and a call that waits still can. */
MUST_USE bool slot_queue_shed(struct slot_queue *queue, const struct slot_waiter *waiter,
                              int64_t now_ns);

/* Whether a provisional ticket waits that arrived after that time. */
bool slot_queue_has_newer_provisional(struct slot_queue *queue, int64_t arrival_ns);

/* A ticket for up to `places` queues, used only on `loop`. NULL when memory runs out.
 *
 * With no loop, on_grant runs at once, on the thread that frees the slot. The caller must then hold
 * one lock of its own over every use of those devices, as the engine does for local ones. */
struct slot_request *slot_request_new(struct loop *loop, struct slot_waiter *waiter,
                                      size_t position_count);

/* Queues the ticket at `device`, using one of its places; with a place in use it does nothing.
 * False if the queue is full and no other call gives way, which never happens to a claimant that
 * `was_admitted` before. */
MUST_USE bool slot_request_join(struct slot_request *request, size_t index,
                                struct slot_queue *queue, bool was_admitted);

/* Leaves every queue and frees the ticket. on_grant does not fire: a slot that is already in the
 * mail is given back when it arrives (rule L13). Accepts NULL. */
void slot_request_withdraw(struct slot_request *request);

/* Embedded by whoever offers a slot. */
struct slot_holder {
    /* From the task queue. A ticket wants the slot, and the offer is gone. The holder gives the
     * slot back, unless it has begun to use it after all. */
    void (*on_preempt)(struct slot_holder *holder);
};

/* Those of the first kind are taken first. Within a kind, the client with the most offers goes
 * first. */
enum offer_kind {
    OFFER_RESTARTABLE, /* The call loses nothing, and waits for another slot. */
    OFFER_STALLED,     /* The call fails. */
    OFFER_KIND_COUNT,
};

/* Offers a slot that the holder has. It is used only on `loop`. NULL when memory runs out. */
struct slot_offer *slot_offer_new(struct slot_queue *queue, struct loop *loop,
                                  struct slot_holder *holder, uintptr_t client,
                                  enum offer_kind kind);
/* Frees the offer. on_preempt does not fire. Accepts NULL. */
void slot_offer_withdraw(struct slot_offer *offer);

/* Puts a client's queued calls behind the others of their priority. */
void slot_queue_demote(struct slot_queue *queue, uintptr_t client);
