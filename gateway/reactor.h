/* One thread with one loop. It owns its client connections, its upstream connections and their
 * calls. These functions are for the control thread, and work by mail. */
#pragma once

#include "gateway/catalog.h"
#include "gateway/plan.h"

struct reactor;

/* Starts the thread. `on_drained` is posted to `control` once a drain has left it no client. NULL
 * on failure, with the cause in errno. */
struct reactor *reactor_new(const struct plan *plan, struct catalog *catalog, struct loop *control,
                            void (*on_drained)(void *argument), void *argument);

/* Takes `fd`, a new client. */
void reactor_adopt(struct reactor *reactor, int fd, struct tls_context *tls);
size_t reactor_connection_count(struct reactor *reactor);

void reactor_notify_resolved(struct reactor *reactor);

/* At most once. No client may be adopted afterwards. */
void reactor_drain(struct reactor *reactor);

/* Closes whatever is left, and joins the thread. */
void reactor_stop(struct reactor *reactor);
/* Only once every reactor has stopped and `control` has turned, since they mail one another. */
void reactor_free(struct reactor *reactor);
