/* The HTTP/2 front end: each stream from a client becomes a call. */
#pragma once

#include "rpc/transport/frontend.h"

/* The client connection preface (RFC 9113 §3.4). */
#define HTTP2_PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

/* Borrows both arguments. Returns NULL when memory runs out. */
struct frontend *http2_server_new(struct socket *socket, struct service *service);
