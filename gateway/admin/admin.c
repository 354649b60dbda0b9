#include "gateway/admin/admin.h"

#include "gateway/admin/resources.h"
#include "gateway/connection.h"
#include "gateway/gateway.h"

#include <stdlib.h>
#include <unistd.h>

enum { MOST_VISITORS = 64, MOST_STREAMS = 8, HEADER_SIZE = 32 << 10, PATIENCE_S = 10 };

struct visitor {
    struct connection connection;
    struct service service;
    struct admin *admin;
    struct link link; /* In no list once it is closing. */
    struct door *door;
};

static struct visitor *visitor_of(struct link *link) {
    return CONTAINER_OF(link, struct visitor, link);
}

static struct call *open_call(struct service *service, struct request *request,
                              struct caller *caller) {
    struct visitor *visitor = CONTAINER_OF(service, struct visitor, service);
    if (visitor->link.list) {
        link_remove(&visitor->link);
        list_append(&visitor->admin->visitors, &visitor->link);
    }
    return resource_call_new(visitor->admin->gateway, request, caller);
}

static void on_close(struct connection *connection) {
    struct visitor *visitor = CONTAINER_OF(connection, struct visitor, connection);
    link_remove(&visitor->link);
    door_release(visitor->door);
    free(visitor);
}

static void dismiss(struct visitor *visitor) {
    link_remove(&visitor->link);
    socket_close(&visitor->connection.socket, 0);
}

void admin_adopt(struct admin *admin, int fd, struct door *door) {
    struct visitor *visitor = malloc(sizeof *visitor);
    if (!visitor) {
        close(fd);
        return;
    }
    /* Turning the newcomer away would let idle connections fail a liveness probe. */
    if (admin->visitors.length == MOST_VISITORS)
        dismiss(visitor_of(admin->visitors.first));
    *visitor = (struct visitor){.service = {.open = open_call,
                                            .header_size = HEADER_SIZE,
                                            .streams = MOST_STREAMS,
                                            .handshake_timeout_ns = PATIENCE_S * SECOND,
                                            .header_timeout_ns = PATIENCE_S * SECOND},
                                .admin = admin,
                                .door = door_retain(door)};
    list_append(&admin->visitors, &visitor->link);
    connection_init(&visitor->connection, admin->gateway->loop, fd, NULL, &visitor->service,
                    on_close);
}

void admin_sweep(struct admin *admin) {
    LIST_EACH (link, &admin->visitors)
        if (visitor_of(link)->door->is_closed)
            dismiss(visitor_of(link));
}

void admin_close(struct admin *admin) {
    LIST_EACH (link, &admin->visitors)
        dismiss(visitor_of(link));
}
