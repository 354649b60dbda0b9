/* Who a connection's client is, and the x-forwarded-* headers that say so. Only the connection, or
 * a trusted proxy, decides that. To ask about one request, use request_client. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/net/proxy_protocol.h"
#include "rpc/net/socket.h"
#include "rpc/transport/trusted_proxies.h"

/* Embedded by a front end. Valid as long as the socket. */
struct downstream_info {
    struct socket *socket;

    /* The rest is private. */
    void (*set_forwarded)(const struct downstream_info *downstream, struct headers *head);
    struct text address, scheme; /* The address has no port. A Unix socket gives "unix:". */
    char address_storage[INET6_ADDRSTRLEN];
    const struct trusted_proxies *proxies; /* NULL unless `address` is one of them. */
    struct string certificate;             /* The value of x-forwarded-client-cert, or empty. */
};

/* Call it once any TLS handshake is over. Returns false when memory runs out. Call
 * downstream_info_fini in either case. */
MUST_USE bool downstream_info_init(struct downstream_info *downstream, struct socket *socket);
void downstream_info_fini(struct downstream_info *downstream);

/* Applies a listener's settings, before the first request. Borrows `proxies`. `header` is the
 * connection's complete PROXY header, or NULL. */
void downstream_info_trust(struct downstream_info *downstream,
                           const struct trusted_proxies *proxies,
                           const struct proxy_header *header);

/* Removes the proxy headers that the sender may not set, and adds the gateway's own. */
static inline void downstream_info_set_forwarded(const struct downstream_info *downstream,
                                                 struct headers *head) {
    downstream->set_forwarded(downstream, head);
}
