/* A scarce resource with a number of slots, and the queue for them. Devices are the only state that
 * reactors share on the call path: any thread may use one, and each has its own lock.
 *
 * A call that finds no slot free takes a ticket, and may queue it at several devices. The first of
 * them to free a slot claims the ticket, and that slot is mailed to the ticket's loop. */
#pragma once

#include "rpc/base/tally.h"
#include "rpc/loop/loop.h"

enum priority { PRIORITY_HIGH, PRIORITY_NORMAL, PRIORITY_LOW, PRIORITY_COUNT };
enum on_cancel { ON_CANCEL_RELEASE, ON_CANCEL_HOLD };

struct device_settings {
    const char *name;
    size_t slots, queue_limit;
    enum on_cancel on_cancel;
    int64_t hold_limit_ns;
};

struct device_load {
    size_t running, queued;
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
/* Whether a call should give up its turn: others wait, and none of its kind has lately been done in
 * the time that it has left. */
bool device_is_hopeless(struct device *device, uint64_t kind, int64_t remaining_ns);

/* Embedded by whoever waits. */
struct claimant {
    enum priority priority;
    int64_t arrival_ns;
    /* From the task queue. The claimant now has a slot of `device`, and its ticket is gone. */
    void (*on_grant)(struct claimant *claimant, struct device *device);
};

/* A ticket for up to `places` queues, used only on `loop`. NULL when memory runs out.
 *
 * With no loop, on_grant runs at once, on the thread that frees the slot. The caller must then hold
 * one lock of its own over every use of those devices, as the engine does for local ones. */
struct ticket *ticket_new(struct loop *loop, struct claimant *claimant, size_t places);

/* Queues the ticket at `device`, using one of its places; with a place in use it does nothing.
 * False if the queue is full, which it never is for a claimant that `was_admitted` before. */
MUST_USE bool ticket_join(struct ticket *ticket, size_t place, struct device *device,
                          bool was_admitted);

/* Leaves every queue and frees the ticket. on_grant does not fire: a slot that is already in the
 * mail is given back when it arrives (rule L13). Accepts NULL. */
void ticket_withdraw(struct ticket *ticket);
