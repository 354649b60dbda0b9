#include "gateway/reactor.h"

#include "gateway/connection.h"
#include "gateway/router.h"
#include "rpc/base/memory.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

struct reactor {
    /* Set once. */
    pthread_t thread;
    struct loop *loop, *control;
    void (*on_drained)(void *argument);
    void *argument;

    /* Mail, each with one sender. */
    struct task resolved, drain, drained, stop;

    struct {
        struct router *router;
        struct list clients;
        bool is_draining, is_stopping;
    } own; /* The reactor's thread only. */

    struct {
        atomic_size_t connection_count;
        atomic_bool is_resolved_posted;
    } shared;
};

struct client {
    struct connection connection;
    struct reactor *reactor;
    struct link link;
    struct task arrival;
    int fd;
    struct tls_context *tls;
};

static struct connection *connection_at(struct link *link) {
    return &CONTAINER_OF(link, struct client, link)->connection;
}

static void report_if_drained(struct reactor *reactor) {
    if (reactor->own.is_draining && !reactor->own.clients.first)
        loop_post(reactor->control, &reactor->drained);
}

static void on_client_close(struct connection *connection) {
    struct client *client = CONTAINER_OF(connection, struct client, connection);
    struct reactor *reactor = client->reactor;
    link_remove(&client->link);
    free(client);
    atomic_fetch_sub(&reactor->shared.connection_count, 1);
    report_if_drained(reactor);
}

static void on_arrival(struct task *task) {
    struct client *client = CONTAINER_OF(task, struct client, arrival);
    struct reactor *reactor = client->reactor;
    list_append(&reactor->own.clients, &client->link);
    connection_init(&client->connection, reactor->loop, client->fd, client->tls,
                    &reactor->own.router->service, on_client_close);
}

static void on_resolved(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, resolved);
    atomic_store(&reactor->shared.is_resolved_posted, false);
    router_on_resolved(reactor->own.router);
}

static void on_drain(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, drain);
    reactor->own.is_draining = true;
    router_drain(reactor->own.router);
    LIST_EACH (link, &reactor->own.clients)
        connection_drain(connection_at(link));
    report_if_drained(reactor);
}

static void on_drained_mail(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, drained);
    reactor->on_drained(reactor->argument);
}

static void on_stop(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, stop);
    reactor->own.is_stopping = true;
    LIST_EACH (link, &reactor->own.clients)
        socket_close(&connection_at(link)->socket, 0);
    router_close(reactor->own.router);
}

static void *run(void *argument) {
    struct reactor *reactor = argument;
    pthread_setname_np(pthread_self(), "reactor");
    while (!reactor->own.is_stopping)
        loop_turn(reactor->loop, true);
    memory_trim();
    return NULL;
}

struct reactor *reactor_new(const struct plan *plan, struct catalog *catalog, struct loop *control,
                            void (*on_drained)(void *argument), void *argument) {
    struct reactor *reactor = malloc(sizeof *reactor);
    if (!reactor)
        return NULL;
    *reactor = (struct reactor){.loop = loop_new(),
                                .control = control,
                                .on_drained = on_drained,
                                .argument = argument,
                                .resolved.run = on_resolved,
                                .drain.run = on_drain,
                                .drained.run = on_drained_mail,
                                .stop.run = on_stop};
    if (reactor->loop)
        reactor->own.router = router_new(reactor->loop, plan, catalog);
    int error = reactor->own.router ? pthread_create(&reactor->thread, NULL, run, reactor) : errno;
    if (reactor->own.router && error == 0)
        return reactor;
    reactor_free(reactor);
    errno = error;
    return NULL;
}

void reactor_adopt(struct reactor *reactor, int fd, struct tls_context *tls) {
    struct client *client = malloc(sizeof *client);
    if (!client) {
        close(fd);
        return;
    }
    *client = (struct client){.reactor = reactor, .arrival.run = on_arrival, .fd = fd, .tls = tls};
    atomic_fetch_add(&reactor->shared.connection_count, 1);
    loop_post(reactor->loop, &client->arrival);
}

size_t reactor_connection_count(struct reactor *reactor) {
    return atomic_load(&reactor->shared.connection_count);
}

void reactor_notify_resolved(struct reactor *reactor) {
    if (!atomic_exchange(&reactor->shared.is_resolved_posted, true))
        loop_post(reactor->loop, &reactor->resolved);
}

void reactor_drain(struct reactor *reactor) {
    loop_post(reactor->loop, &reactor->drain);
}

void reactor_stop(struct reactor *reactor) {
    loop_post(reactor->loop, &reactor->stop);
    pthread_join(reactor->thread, NULL);
}

void reactor_free(struct reactor *reactor) {
    if (reactor->loop)
        loop_turn(reactor->loop, false); /* The last mail: slots to give back, and answers. */
    router_free(reactor->own.router);
    loop_free(reactor->loop);
    free(reactor);
}
