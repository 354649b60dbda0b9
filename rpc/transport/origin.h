/* What the gateway knows of a client from its connection, whatever the client says of itself. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/net/socket.h"

/* A front end embeds one. It is usable for as long as the socket is. */
struct origin {
    struct socket *socket;
    uint8_t address_length;
    char address[INET6_ADDRSTRLEN]; /* With no port. "unix:" for a Unix socket. */
};

void origin_init(struct origin *origin, struct socket *socket);

/* Drops a client's own proxy headers from its head, and adds x-forwarded-for and
 * x-forwarded-proto. */
void origin_stamp(const struct origin *origin, struct headers *head);

/* Refuses a request for a TLS site whose check of the client this connection has not passed. */
MUST_USE struct status origin_check_host(const struct origin *origin, struct text host);
