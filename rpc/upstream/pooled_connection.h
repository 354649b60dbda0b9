/* One connection of a connection pool, from the connect until it closes. It then frees itself.
 * Private to rpc/upstream/. */
#pragma once

#include "rpc/transport/http1/client.h"
#include "rpc/transport/http2/client.h"
#include "rpc/upstream/subchannel.h"

struct pooled_connection {
    struct link link;
    struct subchannel *subchannel;
    struct connection_group *group; /* NULL for a probe, which carries no calls. */
    bool is_connecting, was_silent;
    bool was_used; /* The connection has had a call since the last sweep. */
    struct timer timeout;
    size_t address_index, addresses_left;
    union {
        struct client_connection client;
        struct http2_client http2;
        struct http1_client http1;
    };
};

/* Tries up to `addresses_left` of the host's addresses in order, starting at `address_index`. */
void pooled_connection_open(struct subchannel *subchannel, struct connection_group *group,
                            size_t address_index, size_t addresses_left);

/* Makes an HTTP/2 connection take no more calls, and close after its last one. */
void pooled_connection_retire(struct pooled_connection *connection);

static inline struct pooled_connection *connection_at(struct link *link) {
    return CONTAINER_OF(link, struct pooled_connection, link);
}

static inline struct client_connection *client_at(struct link *link) {
    return &connection_at(link)->client;
}

static inline void move_to_front(struct pooled_connection *connection, struct list *list) {
    if (list->first == &connection->link)
        return;
    link_remove(&connection->link);
    list_insert_after(list, NULL, &connection->link);
}
