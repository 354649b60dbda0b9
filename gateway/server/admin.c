#include "gateway/server/admin.h"

#include "gateway/admin/resources.h"
#include "gateway/server/connection.h"
#include "gateway/server/gateway.h"
#include "rpc/call/authority.h"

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

static bool is_loopback(const struct address *address) {
    char text[ADDRESS_TEXT_SIZE];
    struct authority authority;
    return (address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6) &&
           !authority_parse(text_of(address_format(address, text)), &authority) &&
           authority_is_loopback(&authority);
}

/* For an admin address that is a name, the socket tells what the name stands for. */
static bool is_on_loopback(const struct location *location, int fd) {
    struct address local = {.length = sizeof local.local};
    if (!location->host.data)
        return is_loopback(&location->address);
    return getsockname(fd, &local.any, &local.length) < 0 || is_loopback(&local);
}

/* A web page can reach loopback by having its own name resolve to it (DNS rebinding). Its requests
 * still carry that name. */
static struct status check_host(const struct visitor *visitor, struct text host) {
    const struct config_address *address = &visitor->admin->gateway->plan->config->admin.address;
    struct authority asked, own;
    if (!is_on_loopback(&address->location, visitor->connection.socket.fd))
        return (struct status){0};
    if (!authority_parse(host, &asked) &&
        (authority_is_loopback(&asked) ||
         (!authority_parse(text_of(address->text), &own) && authority_has_same_host(&asked, &own))))
        return (struct status){0};
    return status_new(RPC_PERMISSION_DENIED,
                      "the admin address is on loopback, so the Host must be localhost or a "
                      "loopback address, not \"%.*s\"",
                      TEXT_ARGS(text_clip(host, 200)));
}

static struct call *open_call(struct service *service, struct request *request,
                              struct caller *caller) {
    struct visitor *visitor = CONTAINER_OF(service, struct visitor, service);
    if (visitor->link.list) {
        link_remove(&visitor->link);
        list_append(&visitor->admin->visitors, &visitor->link);
    }
    struct status refusal = check_host(visitor, request->host);
    if (refusal.code != RPC_OK)
        return call_new_ended(visitor->admin->gateway->loop, caller, refusal);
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
