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

struct device_settings {
    const char *name;
    size_t slots, queue_limit;
    enum on_cancel on_cancel;
    int64_t hold_limit_ns;
};

struct device_load {
    size_t running, queued; /* Provisional tickets are not counted. */
};

/* Copies `settings`, name and all. The caller has the only reference. NULL when memory runs out. */
struct device *device_new(const struct device_settings *settings);
struct device *device_retain(struct device *device);
/* Lets go of a reference. The device lives on until its slots are all back. Accepts NULL. */
void device_release(struct device *device);
/* Whether anything but the caller's one reference keeps it alive. */
bool device_is_in_use(struct device *device);
/* In the whole process. One whose slot was never given back stays among them. */
size_t device_count(void);

/* Changes all but the name. Running and queued calls stay, even beyond the new limits. */
void device_configure(struct device *device, const struct device_settings *settings);
/* Their name lives as long as the device. */
struct device_settings device_settings(struct device *device);
struct device_load device_load(struct device *device);
/* How long each slot that it has given was waited for. It lives as long as the device. */
const struct histogram *device_waits(const struct device *device);

/* Takes a slot if one is free, which it never is while a ticket waits. */
MUST_USE bool device_try_take(struct device *device);
/* Gives a slot back. It goes straight to the first ticket, by priority and then arrival. */
void device_return_slot(struct device *device);

/* A call of that kind has succeeded, after having its slot for that long. */
void device_note_success(struct device *device, uint64_t kind, int64_t taken_ns);
/* A call of that kind has run out of time, after having its slot for that long. */
void device_note_miss(struct device *device, uint64_t kind, int64_t taken_ns, int64_t now_ns);

/* Embedded by whoever waits. */
struct claimant {
    enum priority priority;
    int64_t arrival_ns;
    /* From the task queue. The claimant now has a slot of `device`, and its ticket is gone. */
    void (*on_grant)(struct claimant *claimant, struct device *device);
    /* The same, but it has lost its last place, at `device`, to another call: see queue_victim. */
    void (*on_displaced)(struct claimant *claimant, struct device *device);
    uintptr_t client; /* From usage_client_id. */
    /* It wants a slot only if no other ticket does. It takes no place in the queue. Of such
     * tickets the newest goes first, since the older have been silent for longer. */
    bool is_provisional;
    uint64_t kind;
    int64_t deadline_ns;
};

/* Whether a call that has just got a slot should give it up: by timings_shed it cannot finish, and
 * a call that waits still can. */
MUST_USE bool device_shed(struct device *device, const struct claimant *claimant, int64_t now_ns);

/* Whether a provisional ticket waits that arrived after that time. */
bool device_has_newer_provisional(struct device *device, int64_t arrival_ns);

/* A ticket for up to `places` queues, used only on `loop`. NULL when memory runs out.
 *
 * With no loop, on_grant runs at once, on the thread that frees the slot. The caller must then hold
 * one lock of its own over every use of those devices, as the engine does for local ones. */
struct ticket *ticket_new(struct loop *loop, struct claimant *claimant, size_t places);

/* Queues the ticket at `device`, using one of its places; with a place in use it does nothing.
 * False if the queue is full and no other call gives way, which never happens to a claimant that
 * `was_admitted` before. */
MUST_USE bool ticket_join(struct ticket *ticket, size_t place, struct device *device,
                          bool was_admitted);

/* Leaves every queue and frees the ticket. on_grant does not fire: a slot that is already in the
 * mail is given back when it arrives (rule L13). Accepts NULL. */
void ticket_withdraw(struct ticket *ticket);

/* Embedded by whoever offers a slot. */
struct holder {
    /* From the task queue. A ticket wants the slot, and the offer is gone. The holder gives the
     * slot back, unless it has begun to use it after all. */
    void (*on_preempt)(struct holder *holder);
};

/* Those of the first kind are taken first. Within a kind, the client with the most offers goes
 * first. */
enum offer_kind {
    OFFER_HARMLESS, /* The call loses nothing, and waits for another slot. */
    OFFER_STALLED,  /* The call fails. */
    OFFER_KIND_COUNT,
};

/* Offers a slot that the holder has. It is used only on `loop`. NULL when memory runs out. */
struct offer *offer_new(struct device *device, struct loop *loop, struct holder *holder,
                        uintptr_t client, enum offer_kind kind);
/* Frees the offer. on_preempt does not fire. Accepts NULL. */
void offer_withdraw(struct offer *offer);

/* Puts a client's queued calls behind the others of their priority. */
void device_demote(struct device *device, uintptr_t client);
