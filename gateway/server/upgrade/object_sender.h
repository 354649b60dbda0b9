/* Sends the objects that live only in memory to the new process of an upgrade. It runs on the
 * control loop, and never blocks it. */
#pragma once

#include "engine/engine.h"
#include "engine/scheduler/job.h"

/* The owner zeroes the struct and sets the first four fields. */
struct object_sender {
    struct loop *loop;
    struct engine *engine;
    /* Runs whenever the new process has taken more. */
    void (*on_progress)(struct object_sender *sender);
    /* Runs once, unless the sender is stopped first. Borrows `status`. May stop the sender. */
    void (*on_done)(struct object_sender *sender, const struct status *status);
    size_t sent_count;

    /* The rest is private. */
    struct event *writable;
    struct timer poll;
    int64_t deadline_ns; /* For objects that are still being computed. */
    struct object_report *objects;
    size_t count, next;
    struct job *job; /* Reads objects[next]. */
    struct job_owner owner;
    bool has_sent_head;
    struct text unsent;
};

/* Borrows the non-blocking `fd`. The engine's objects must be sealed. on_done may run at once. */
void object_sender_start(struct object_sender *sender, int fd);
/* Frees what the sender holds. It may then start again. Accepts a sender that never started. */
void object_sender_stop(struct object_sender *sender);
