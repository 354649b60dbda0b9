#include "gateway/server/admin_server.h"

#include "gateway/server/connection.h"
#include "rpc/call/authority.h"

#include <stdlib.h>
#include <unistd.h>

enum { MAX_CONNECTIONS = 64, MAX_STREAMS = 8, HEADER_SIZE = 32 << 10, TIMEOUT_S = 10 };

struct admin_connection {
    struct connection connection;
    struct service service;
    struct admin_server *admin;
    struct link link; /* In no list once the connection is closing. */
    struct listener_generation *generation;
};

static struct admin_connection *admin_connection_of(struct link *link) {
    return CONTAINER_OF(link, struct admin_connection, link);
}

static bool is_loopback(const struct address *address) {
    char text[ADDRESS_TEXT_SIZE];
    struct authority authority;
    return (address->any.sa_family == AF_INET || address->any.sa_family == AF_INET6) &&
           !authority_parse(text_of(address_format(address, text)), &authority) &&
           authority_is_loopback(&authority);
}

/* If the admin address is a host name, checks the local address of the client's socket. */
static bool is_on_loopback(const struct location *location, int fd) {
    struct address local = {.length = sizeof local.local};
    if (!location->host.data)
        return is_loopback(&location->address);
    return getsockname(fd, &local.any, &local.length) < 0 || is_loopback(&local);
}

/* A web page can reach loopback by making its own host name resolve to it (DNS rebinding). The
 * page's requests still carry that host name, so they are rejected here. */
static struct status check_host(const struct admin_connection *client, struct text host) {
    const struct config_address *address = client->admin->address;
    struct authority asked, own;
    if (!is_on_loopback(&address->location, client->connection.socket.fd))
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
    struct admin_connection *client = CONTAINER_OF(service, struct admin_connection, service);
    if (client->link.list) {
        link_remove(&client->link);
        list_append(&client->admin->clients, &client->link);
    }
    struct status refusal = check_host(client, request->host);
    if (refusal.code != RPC_OK)
        return call_new_ended(client->admin->loop, caller, refusal);
    return admin_handler_open(&client->admin->callbacks, client->admin->loop, request, caller);
}

static void on_close(struct connection *connection) {
    struct admin_connection *client = CONTAINER_OF(connection, struct admin_connection, connection);
    link_remove(&client->link);
    listener_generation_release(client->generation);
    free(client);
}

static void close_client(struct admin_connection *client) {
    link_remove(&client->link);
    socket_close(&client->connection.socket, 0);
}

void admin_server_add_client(struct admin_server *admin, int fd,
                             struct listener_generation *generation) {
    struct admin_connection *client = malloc(sizeof *client);
    if (!client) {
        close(fd);
        return;
    }
    /* Rejecting the new client would let idle connections fail a liveness probe. */
    if (admin->clients.length == MAX_CONNECTIONS)
        close_client(admin_connection_of(admin->clients.first));
    *client = (struct admin_connection){.service = {.open = open_call,
                                                    .header_size = HEADER_SIZE,
                                                    .streams = MAX_STREAMS,
                                                    .handshake_timeout_ns = TIMEOUT_S * SECOND,
                                                    .header_timeout_ns = TIMEOUT_S * SECOND},
                                        .admin = admin,
                                        .generation = listener_generation_retain(generation)};
    list_append(&admin->clients, &client->link);
    connection_init(&client->connection, admin->loop, fd, NULL, &client->service, on_close);
}

void admin_server_reload(struct admin_server *admin, const struct config_address *address) {
    admin->address = address;
    LIST_EACH (link, &admin->clients)
        if (admin_connection_of(link)->generation->is_closed)
            close_client(admin_connection_of(link));
}

void admin_server_drain(struct admin_server *admin) {
    LIST_EACH (link, &admin->clients)
        connection_drain(&admin_connection_of(link)->connection);
}

void admin_server_close(struct admin_server *admin) {
    LIST_EACH (link, &admin->clients)
        close_client(admin_connection_of(link));
}
