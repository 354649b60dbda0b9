/* The clients of the admin address, on the control thread. resources.h has what they are served. */
#pragma once

#include "gateway/server/listener.h"

struct gateway;

/* Zero it, then set `gateway`. */
struct admin_server {
    struct gateway *gateway;
    struct list clients; /* The one that has gone longest without a request is first. */
};

/* Takes `fd`, a new client. */
void admin_server_adopt(struct admin_server *admin, int fd, struct listener_generation *generation);

/* Closes the connections whose door has closed. */
void admin_server_sweep(struct admin_server *admin);

/* Closes them all. Let the loop turn afterwards. */
void admin_server_close(struct admin_server *admin);
