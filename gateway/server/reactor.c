#include "gateway/server/reactor.h"

#include "gateway/routing/desk.h"
#include "gateway/server/connection.h"
#include "rpc/base/memory.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

struct reactor {
    /* Set once. */
    pthread_t thread;
    struct loop *loop;
    struct overseer *overseer;

    /* Mail, each with one sender. */
    struct task news, reloading, reloaded, drain, drained, stop;
    struct {
        enum reload_step step;
        struct plan *plan;
        bool has_succeeded;
    } reload; /* Goes with `reloading`, and comes back with `reloaded`. */

    struct {
        struct desk desk;
        struct list clients;
        bool is_draining, is_stopping;
    } own; /* The reactor's thread only. */

    struct {
        atomic_size_t connection_count;
        atomic_bool is_news_posted;
    } shared;
};

struct client {
    struct connection connection;
    struct reactor *reactor;
    struct task arrival;
    int fd;
    struct door *door;
    struct tls_context *tls; /* A reference, until it has arrived. */
};

static void report_if_drained(struct reactor *reactor) {
    if (reactor->own.is_draining && !reactor->own.clients.first)
        loop_post(reactor->overseer->loop, &reactor->drained);
}

static void on_client_close(struct connection *connection) {
    struct client *client = CONTAINER_OF(connection, struct client, connection);
    struct reactor *reactor = client->reactor;
    link_remove(&client->connection.link);
    door_release(client->door);
    free(client);
    atomic_fetch_sub(&reactor->shared.connection_count, 1);
    report_if_drained(reactor);
}

static void on_arrival(struct task *task) {
    struct client *client = CONTAINER_OF(task, struct client, arrival);
    struct reactor *reactor = client->reactor;
    connection_init(&client->connection, reactor->loop, client->fd, client->tls,
                    &reactor->own.desk.service, on_client_close);
    list_append(&reactor->own.clients, &client->connection.link);
    tls_context_release(client->tls);
}

static void on_news(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, news);
    atomic_store(&reactor->shared.is_news_posted, false);
    channel_pool_refresh(&reactor->own.desk.channel_pool);
}

static void drain_clients(struct reactor *reactor) {
    LIST_EACH (link, &reactor->own.clients) {
        struct client *client = CONTAINER_OF(link, struct client, connection.link);
        if (reactor->own.is_draining || client->door->is_closed)
            connection_drain(&client->connection);
    }
}

static void on_reloading(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, reloading);
    struct desk *desk = &reactor->own.desk;
    switch (reactor->reload.step) {
    case RELOAD_PREPARE:
        reactor->reload.has_succeeded = desk_prepare(desk, reactor->reload.plan);
        break;
    case RELOAD_SWITCH:
        reactor->reload.has_succeeded = desk_switch(desk);
        drain_clients(reactor);
        break;
    case RELOAD_DISCARD:
        desk_discard(desk);
        break;
    }
    loop_post(reactor->overseer->loop, &reactor->reloaded);
}

static void on_reloaded(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, reloaded);
    reactor->overseer->on_reloaded(reactor->overseer, reactor->reload.has_succeeded);
}

static void on_drain(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, drain);
    reactor->own.is_draining = true;
    desk_drain(&reactor->own.desk);
    drain_clients(reactor);
    report_if_drained(reactor);
}

static void on_drained(struct task *task) {
    struct overseer *overseer = CONTAINER_OF(task, struct reactor, drained)->overseer;
    overseer->on_drained(overseer);
}

static void on_stop(struct task *task) {
    struct reactor *reactor = CONTAINER_OF(task, struct reactor, stop);
    reactor->own.is_stopping = true;
    LIST_EACH (link, &reactor->own.clients)
        socket_close(&CONTAINER_OF(link, struct client, connection.link)->connection.socket, 0);
    desk_close(&reactor->own.desk);
}

static void *run(void *argument) {
    struct reactor *reactor = argument;
    pthread_setname_np(pthread_self(), "reactor");
    while (!reactor->own.is_stopping)
        loop_turn(reactor->loop, true);
    memory_trim();
    return NULL;
}

struct reactor *reactor_new(struct overseer *overseer, size_t index,
                            struct log_writer *access_log) {
    struct reactor *reactor = malloc(sizeof *reactor);
    if (!reactor)
        return NULL;
    *reactor = (struct reactor){.loop = loop_new(),
                                .overseer = overseer,
                                .news.run = on_news,
                                .reloading.run = on_reloading,
                                .reloaded.run = on_reloaded,
                                .drain.run = on_drain,
                                .drained.run = on_drained,
                                .stop.run = on_stop};
    desk_init(&reactor->own.desk, reactor->loop, index, access_log);
    int error = reactor->loop ? pthread_create(&reactor->thread, NULL, run, reactor) : errno;
    if (reactor->loop && error == 0)
        return reactor;
    reactor_free(reactor);
    errno = error;
    return NULL;
}

void reactor_join_shortage(struct reactor *reactor, struct shortage *shortage) {
    shortage_add_reactor(shortage, reactor->loop, &reactor->own.clients);
}

void reactor_reload(struct reactor *reactor, enum reload_step step, struct plan *plan) {
    reactor->reload.step = step;
    reactor->reload.plan = plan;
    loop_post(reactor->loop, &reactor->reloading);
}

void reactor_adopt(struct reactor *reactor, int fd, struct door *door, struct tls_context *tls) {
    struct client *client = malloc(sizeof *client);
    if (!client) {
        close(fd);
        return;
    }
    *client = (struct client){.reactor = reactor,
                              .arrival.run = on_arrival,
                              .fd = fd,
                              .door = door_retain(door),
                              .tls = tls_context_retain(tls)};
    atomic_fetch_add(&reactor->shared.connection_count, 1);
    loop_post(reactor->loop, &client->arrival);
}

size_t reactor_connection_count(struct reactor *reactor) {
    return atomic_load(&reactor->shared.connection_count);
}

void reactor_notify(struct reactor *reactor) {
    if (!atomic_exchange(&reactor->shared.is_news_posted, true))
        loop_post(reactor->loop, &reactor->news);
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
    CHECK(!reactor->own.desk.channel_pool.channels.first);
    desk_fini(&reactor->own.desk);
    loop_free(reactor->loop);
    free(reactor);
}
