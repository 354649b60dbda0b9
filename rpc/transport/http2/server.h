/* The HTTP/2 front end: each stream from a client becomes a call. */
#pragma once

#include "rpc/net/socket.h"
#include "rpc/transport/frontend.h"

/* What a client sends first. */
#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

/* Borrows both arguments. NULL when memory runs out. */
struct frontend *http2_server_new(struct socket *socket, struct service *service);
