/* The HTTP/1.1 front end: each request becomes a call, one at a time. */
#pragma once

#include "rpc/transport/frontend.h"

/* Borrows both arguments. Returns NULL when memory runs out. */
struct frontend *http1_server_new(struct socket *socket, struct service *service);
