/* The clients of the admin address, on the control thread. resources.h has what they are served. */
#pragma once

#include "gateway/server/listener.h"

struct gateway;

/* Zero it, then set `gateway`. */
struct admin {
    struct gateway *gateway;
    struct list visitors; /* The one that has gone longest without a request is first. */
};

/* Takes `fd`, a new client. */
void admin_adopt(struct admin *admin, int fd, struct door *door);

/* Closes the connections whose door has closed. */
void admin_sweep(struct admin *admin);

/* Closes them all. Let the loop turn afterwards. */
void admin_close(struct admin *admin);
