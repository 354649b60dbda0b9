#include "gateway/server/reactor.h"

#include "gateway/services/local.h"
#include "rpc/base/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

struct reactor {
    /* Set once. */
    pthread_t thread;
    struct loop *loop;
    struct reactor_callbacks *callbacks;

    /* Posted between threads. Each task has one sender. */
    struct task refresh, reloading, reloaded, unready, drain, drained, stop;
    bool is_replaced; /* Passed with `drain`. */
    struct {
        enum reload_step step;
        struct snapshot *snapshot;
        bool has_succeeded;
    } reload; /* Passed to the reactor with `reloading`, and back with `reloaded`. */

    struct {
        struct reactor_context context;
        struct list clients;
        bool is_draining, is_stopping;
    } own; /* The reactor's thread only. */

    struct {
        atomic_size_t connection_count;
        atomic_bool is_refresh_posted;
    } shared;
};

static void report_if_drained(struct reactor *reactor) {
    if (reactor->own.is_draining && !reactor->own.clients.first)
        span_exporter_flush(&reactor->own.context.exporter, reactor->callbacks->loop,
                            &reactor->drained);
}

static void on_client_close(struct connection *connection) {
    struct client *client = CONTAINER_OF(connection, struct client, connection);
    struct reactor *reactor = client->reactor;
    link_remove(&client->connection.link);
    listener_generation_release(client->generation);
    free(client);
    atomic_fetch_sub(&reactor->shared.connection_count, 1);
    report_if_drained(reactor);
}

static void on_arrival(struct task *task) {
    struct client *client = CONTAINER_OF(task, struct client, arrival);
    struct reactor *reactor = client->reactor;
    connection_init(&client->connection, reactor->loop, client->fd, client->tls,
                    &reactor->own.context.service, on_client_close);
    connection_trust(&client->connection, &client->generation->proxies);
    list_append(&reactor->own.clients, &client->connection.link);
    tls_context_release(client->tls);
}

static void on_refresh(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, refresh);
    atomic_store(&reactor->shared.is_refresh_posted, false);
    channel_pool_refresh(&reactor->own.context.channel_pool);
}

static void drain_clients(struct reactor *reactor) {
    LIST_EACH (link, &reactor->own.clients) {
        struct client *client = CONTAINER_OF(link, struct client, connection.link);
        if (reactor->own.is_draining || client->generation->is_closed)
            connection_drain(&client->connection);
    }
}

static void on_reloading(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, reloading);
    struct reactor_context *context = &reactor->own.context;
    switch (reactor->reload.step) {
    case RELOAD_PREPARE:
        reactor->reload.has_succeeded = reactor_context_prepare(context, reactor->reload.snapshot);
        break;
    case RELOAD_SWITCH:
        reactor->reload.has_succeeded = reactor_context_switch(context);
        drain_clients(reactor);
        break;
    case RELOAD_DISCARD:
        reactor_context_discard(context);
        break;
    }
    loop_post(reactor->callbacks->loop, &reactor->reloaded);
}

static void on_reloaded(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, reloaded);
    reactor->callbacks->on_reloaded(reactor->callbacks, reactor->reload.has_succeeded);
}

static void on_unready(struct task *task) {
    struct reactor_context *context = &CONTAINER_OF(task, struct reactor, unready)->own.context;
    context->is_draining = true;
    health_end_watches(context);
}

static void on_drain(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, drain);
    reactor->own.is_draining = reactor->own.context.is_draining = true;
    reactor->own.context.is_replaced = reactor->is_replaced;
    health_end_watches(&reactor->own.context);
    drain_clients(reactor);
    report_if_drained(reactor);
}

static void on_drained(struct task *task) {
    struct reactor_callbacks *callbacks = CONTAINER_OF(task, struct reactor, drained)->callbacks;
    callbacks->on_drained(callbacks);
}

static void on_stop(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, stop);
    reactor->own.is_stopping = true;
    LIST_EACH (link, &reactor->own.clients)
        socket_close(&CONTAINER_OF(link, struct client, connection.link)->connection.socket, 0);
    reactor_context_close(&reactor->own.context);
}

static void *run(void *argument) {
    struct reactor *reactor = argument;
    pthread_setname_np(pthread_self(), "reactor");
    while (!reactor->own.is_stopping)
        loop_turn(reactor->loop, true);
    memory_trim();
    return NULL;
}

struct reactor *reactor_new(struct reactor_callbacks *callbacks, size_t index,
                            struct log_writer *access_log) {
    struct reactor *reactor = malloc(sizeof *reactor);
    if (!reactor)
        return NULL;
    *reactor = (struct reactor){.loop = loop_new(),
                                .callbacks = callbacks,
                                .refresh.run = on_refresh,
                                .reloading.run = on_reloading,
                                .reloaded.run = on_reloaded,
                                .unready.run = on_unready,
                                .drain.run = on_drain,
                                .drained.run = on_drained,
                                .stop.run = on_stop};
    reactor_context_init(&reactor->own.context, reactor->loop, index, access_log, local_call_new);
    int error = reactor->loop ? pthread_create(&reactor->thread, NULL, run, reactor) : errno;
    if (reactor->loop && error == 0)
        return reactor;
    reactor_free(reactor);
    errno = error;
    return NULL;
}

void reactor_join_overload(struct reactor *reactor, struct overload *overload) {
    overload_add_reactor(overload, reactor->loop, &reactor->own.clients);
}

void reactor_reload(struct reactor *reactor, enum reload_step step, struct snapshot *snapshot) {
    reactor->reload.step = step;
    reactor->reload.snapshot = snapshot;
    loop_post(reactor->loop, &reactor->reloading);
}

struct client *client_new(int fd, struct listener_generation *generation, struct tls_context *tls) {
    struct client *client = malloc(sizeof *client);
    if (!client) {
        close(fd);
        return NULL;
    }
    *client = (struct client){.arrival.run = on_arrival,
                              .fd = fd,
                              .generation = listener_generation_retain(generation),
                              .tls = tls_context_retain(tls)};
    return client;
}

void client_refuse(struct client *client) {
    close(client->fd);
    listener_generation_release(client->generation);
    tls_context_release(client->tls);
    free(client);
}

void reactor_add_client(struct reactor *reactor, struct client *client) {
    client->reactor = reactor;
    atomic_fetch_add(&reactor->shared.connection_count, 1);
    loop_post(reactor->loop, &client->arrival);
}

size_t reactor_connection_count(struct reactor *reactor) {
    return atomic_load(&reactor->shared.connection_count);
}

void reactor_refresh(struct reactor *reactor) {
    if (!atomic_exchange(&reactor->shared.is_refresh_posted, true))
        loop_post(reactor->loop, &reactor->refresh);
}

void reactor_fail_health_checks(struct reactor *reactor) {
    loop_post(reactor->loop, &reactor->unready);
}

void reactor_drain(struct reactor *reactor, bool is_replaced) {
    reactor->is_replaced = is_replaced;
    loop_post(reactor->loop, &reactor->drain);
}

void reactor_stop(struct reactor *reactor) {
    loop_post(reactor->loop, &reactor->stop);
    pthread_join(reactor->thread, NULL);
}

void reactor_free(struct reactor *reactor) {
    if (reactor->loop)
        loop_turn(reactor->loop, false); /* Runs the last slot releases and replies. */
    CHECK(!reactor->own.context.channel_pool.channels.first);
    reactor_context_fini(&reactor->own.context);
    loop_free(reactor->loop);
    free(reactor);
}
