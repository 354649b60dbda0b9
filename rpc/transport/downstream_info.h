/* A client's address and TLS state. They come from its connection, never from its headers. */
#pragma once

#include "rpc/call/request.h"
#include "rpc/net/socket.h"

/* Embedded by a front end. Valid as long as the socket. */
struct downstream_info {
    struct socket *socket;
    uint8_t address_length;
    char address[INET6_ADDRSTRLEN]; /* Has no port. A Unix socket gives "unix:". */
};

void downstream_info_init(struct downstream_info *downstream, struct socket *socket);

/* Removes the client's proxy headers from `head`, and adds x-forwarded-for and -proto. */
void downstream_info_set_forwarded(const struct downstream_info *downstream, struct headers *head);

/* Returns a 421 status (RFC 9110 §7.4) if `host` requires a client certificate that this
 * connection's handshake did not check. */
MUST_USE struct status downstream_info_check_host(const struct downstream_info *downstream,
                                                  struct text host);
