/* A client's address and TLS state. They come from its connection, never from its headers. */
#pragma once

#include "rpc/net/socket.h"

/* Embedded by a front end. Valid as long as the socket. */
struct downstream_info {
    struct socket *socket;
    uint8_t address_length;
    char address[INET6_ADDRSTRLEN]; /* Has no port. A Unix socket gives "unix:". */
};
