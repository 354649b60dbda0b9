/* Detects an unreachable peer from the kernel's TCP statistics. */
#pragma once

#include "rpc/net/socket.h"

/* True if the kernel is retransmitting, and has had no acknowledgement for `duration_ns`. A peer
 * that is only busy or stopped still acknowledges. False for a Unix socket. */
bool socket_is_unacknowledged(const struct socket *socket, int64_t duration_ns);
