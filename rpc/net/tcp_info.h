/* What the kernel knows of a socket's peer. */
#pragma once

#include "rpc/net/socket.h"

/* Whether the kernel is retransmitting, and has had no acknowledgement for that long. The machine
 * of a process that is only busy or stopped still acknowledges. False for a Unix socket. */
bool socket_is_unacknowledged(const struct socket *socket, int64_t duration_ns);
