/* One thread with one loop. It owns its client connections, its upstream connections and their
 * calls. These functions are for the control thread, and work by mail. */
#pragma once

#include "gateway/admin/log_writer.h"
#include "gateway/listener.h"
#include "gateway/plan.h"
#include "gateway/shortage.h"

struct reactor;

/* Embedded by whoever starts reactors. Both run on the control thread. */
struct overseer {
    struct loop *loop;
    void (*on_switched)(struct overseer *overseer);
    /* A drain has left the reactor no client. */
    void (*on_drained)(struct overseer *overseer);
};

/* Starts the thread. It needs a plan before any client. NULL on failure, with the cause in errno.
 */
struct reactor *reactor_new(struct overseer *overseer, size_t index, struct log_writer *access_log);

/* Has its clients give way in that shortage. Before it has a plan. */
void reactor_join_shortage(struct reactor *reactor, struct shortage *shortage);

/* Has it route new calls by `plan`, and drain the clients of doors that have closed. The plan is
 * borrowed until on_switched, and there may be no other switch before that. */
void reactor_switch(struct reactor *reactor, struct plan *plan);

/* Takes `fd`, a new client. */
void reactor_adopt(struct reactor *reactor, int fd, struct door *door, struct tls_context *tls);
size_t reactor_connection_count(struct reactor *reactor);

/* Has it refresh its fleet. */
void reactor_notify(struct reactor *reactor);

/* At most once. No client may be adopted afterwards. */
void reactor_drain(struct reactor *reactor);

/* Closes whatever is left, and joins the thread. */
void reactor_stop(struct reactor *reactor);
/* Only once every reactor has stopped and the control loop has turned, since they mail one another.
 */
void reactor_free(struct reactor *reactor);
