/* What the gateway knows of a client from its connection, whatever the client says of itself. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/net/socket.h"

/* A front end embeds one. It is usable for as long as the socket is. */
struct downstream_info {
    struct socket *socket;
    uint8_t address_length;
    char address[INET6_ADDRSTRLEN]; /* With no port. "unix:" for a Unix socket. */
};

void downstream_info_init(struct downstream_info *downstream, struct socket *socket);

/* Drops a client's own proxy headers from its head, and adds x-forwarded-for and
 * x-forwarded-proto. */
void downstream_info_stamp(const struct downstream_info *downstream, struct headers *head);

/* Refuses a request for a TLS site whose check of the client this connection has not passed. */
MUST_USE struct status downstream_info_check_host(const struct downstream_info *downstream,
                                                  struct text host);
