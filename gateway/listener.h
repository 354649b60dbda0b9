/* The listening sockets, on the control thread's loop. */
#pragma once

#include "gateway/config/config.h"

/* Takes `fd`, which is non-blocking. */
typedef void listener_accept_fn(void *argument, int fd, struct tls_context *tls);

/* Opens every listener of `config`, and logs its address. NULL after logging a failure. */
struct listeners *listeners_open(struct loop *loop, const struct config *config,
                                 listener_accept_fn *on_accept, void *argument);

/* Accepts the clients that the kernel has let in already, so that none of them is reset. */
void listeners_accept_backlog(struct listeners *listeners);

void listeners_close(struct listeners *listeners);
