/* Accepts and limits the connections to the admin address, on the control thread. */
#pragma once

#include "gateway/admin/handlers.h"
#include "gateway/server/listener.h"

/* The owner zeroes the struct and sets the first two fields. */
struct admin_server {
    struct loop *loop;
    struct admin_callbacks callbacks;
    const struct config_address *address;
    struct list clients; /* Ordered by their latest request, oldest first. */
};

/* Takes `fd`, a newly accepted connection. */
void admin_server_add_client(struct admin_server *admin, int fd,
                             struct listener_generation *generation);

/* Borrows the new configuration's `address` until the next call, and closes the connections of
 * closed listener generations. Call it after listeners_update, before the loop turns again. */
void admin_server_reload(struct admin_server *admin, const struct config_address *address);

/* Answers the requests in flight, and then closes each client. */
void admin_server_drain(struct admin_server *admin);

/* Closes every connection. The loop must turn afterwards to free them. */
void admin_server_close(struct admin_server *admin);
