#include "gateway/gateway.h"

#include "gateway/listener.h"
#include "gateway/reactor.h"
#include "rpc/base/budget.h"
#include "rpc/base/log.h"

#include <errno.h>
#include <event2/event.h>
#include <signal.h>
#include <stdlib.h>

static const int handled_signals[] = {SIGTERM, SIGINT, SIGHUP};

struct gateway {
    struct config *config;
    enum { GATEWAY_SERVING, GATEWAY_DRAINING, GATEWAY_STOPPING } state;
    struct loop *loop;
    struct plan *plan;
    struct catalog *catalog;
    struct resolver *resolver; /* NULL if no endpoint has a name. */
    struct listeners *listeners;
    struct event *signals[LENGTH(handled_signals)];
    struct timer drain_timeout;

    struct reactor **reactors;
    size_t reactor_count, drained_count;
    size_t next_reactor;
    bool is_turning_away;
};

static void on_accept(void *argument, int fd, struct tls_context *tls) {
    struct gateway *gateway = argument;
    size_t total = 0, fewest = SIZE_MAX, chosen = 0;
    for (size_t i = 0; i < gateway->reactor_count; i++) {
        size_t index = (gateway->next_reactor + i) % gateway->reactor_count;
        size_t count = reactor_connection_count(gateway->reactors[index]);
        total += count;
        if (count < fewest) {
            fewest = count;
            chosen = index;
        }
    }
    bool is_full = total >= gateway->config->limits.connections;
    if (is_full && !gateway->is_turning_away)
        log_line("closing new connections while %zu are open (limits.connections)", total);
    gateway->is_turning_away = is_full;
    if (is_full) {
        evutil_closesocket(fd);
        return;
    }
    gateway->next_reactor = chosen + 1;
    reactor_adopt(gateway->reactors[chosen], fd, tls);
}

static void on_resolved(void *argument) {
    struct gateway *gateway = argument;
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_notify_resolved(gateway->reactors[i]);
    catalog_on_resolved(gateway->catalog);
}

/* Stopping. */

/* A drained reactor runs on until all are, since a slot that others wait for may be in its mail. */
static void on_reactor_drained(void *argument) {
    struct gateway *gateway = argument;
    if (++gateway->drained_count == gateway->reactor_count)
        gateway->state = GATEWAY_STOPPING;
}

static void on_drain_timeout(struct timer *timer) {
    log_line("drain_timeout has passed: ending the calls that are left");
    CONTAINER_OF(timer, struct gateway, drain_timeout)->state = GATEWAY_STOPPING;
}

static void drain(struct gateway *gateway) {
    gateway->state = GATEWAY_DRAINING;
    listeners_accept_backlog(gateway->listeners);
    listeners_close(gateway->listeners);
    gateway->listeners = NULL;
    log_line("draining: finishing the calls in flight");
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_drain(gateway->reactors[i]);
    timer_start(&gateway->drain_timeout, gateway->loop,
                loop_after(gateway->loop, gateway->config->drain_timeout_ns));
}

static void on_signal(evutil_socket_t number, short what, void *argument) {
    struct gateway *gateway = argument;
    if (number == SIGHUP)
        log_line("SIGHUP is ignored: restart to apply a new configuration");
    else if (gateway->state == GATEWAY_SERVING)
        drain(gateway);
    else
        gateway->state = GATEWAY_STOPPING;
}

static void gateway_fini(struct gateway *gateway) {
    listeners_close(gateway->listeners);
    timer_stop(&gateway->drain_timeout);
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_stop(gateway->reactors[i]);
    if (gateway->catalog)
        catalog_close(gateway->catalog);
    resolver_free(gateway->resolver);
    if (gateway->loop)
        loop_turn(gateway->loop, false); /* The reactors' last mail. */
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_free(gateway->reactors[i]);
    free(gateway->reactors);
    catalog_free(gateway->catalog);
    plan_free(gateway->plan);
    /* Freeing a signal's event restores its default action, which would spoil a clean exit. */
    sigset_t late;
    sigemptyset(&late);
    for (size_t i = 0; i < LENGTH(handled_signals); i++)
        sigaddset(&late, handled_signals[i]);
    pthread_sigmask(SIG_BLOCK, &late, NULL);
    for (size_t i = 0; i < LENGTH(handled_signals); i++)
        if (gateway->signals[i])
            event_free(gateway->signals[i]);
    loop_free(gateway->loop);
}

/* Starting. */

static struct resolver *open_resolver(struct gateway *gateway) {
    const struct config *config = gateway->config;
    struct string servers = {0};
    for (size_t i = 0; i < config->resolvers.count; i++)
        string_printf(&servers, "%s%s", i ? "," : "", config->resolvers.at[i].address.text);
    struct resolver *resolver =
        servers.is_broken ? NULL : resolver_new(gateway->loop, servers.data, on_resolved, gateway);
    string_fini(&servers);
    return resolver;
}

static bool watch_names(struct gateway *gateway, const struct upstream_settings *upstream) {
    for (size_t i = 0; i < upstream->endpoint_count; i++) {
        struct endpoint_settings *endpoint = &upstream->endpoints[i];
        if (!endpoint->location.host.data)
            continue;
        if (!gateway->resolver)
            gateway->resolver = open_resolver(gateway);
        if (gateway->resolver)
            endpoint->host = resolver_watch(gateway->resolver, endpoint->location.host);
        if (!endpoint->host)
            return false;
    }
    return true;
}

static bool gateway_init(struct gateway *gateway) {
    const struct config *config = gateway->config;
    gateway->loop = loop_new();
    gateway->plan = plan_new(config);
    gateway->catalog = catalog_new(gateway->loop, gateway->config);
    gateway->reactors = calloc(config->workers, sizeof(void *));
    if (!gateway->loop || !gateway->plan || !gateway->catalog || !gateway->reactors)
        return false;
    for (size_t i = 0; i < LENGTH(handled_signals); i++) {
        gateway->signals[i] =
            evsignal_new(loop_base(gateway->loop), handled_signals[i], on_signal, gateway);
        if (!gateway->signals[i] || event_add(gateway->signals[i], NULL) < 0)
            return false;
    }
    for (size_t i = 0; i < config->upstreams.count; i++)
        if (!watch_names(gateway, &config->upstreams.at[i].settings))
            return false;
    while (gateway->reactor_count < config->workers) {
        struct reactor *reactor = reactor_new(gateway->plan, gateway->catalog, gateway->loop,
                                              on_reactor_drained, gateway);
        if (!reactor)
            return false;
        gateway->reactors[gateway->reactor_count++] = reactor;
    }
    return true;
}

bool gateway_run(struct config *config) {
    struct gateway gateway = {.config = config, .drain_timeout.on_due = on_drain_timeout};
    budget_set_limit(config->limits.buffered_bytes);
    if (gateway_init(&gateway))
        gateway.listeners = listeners_open(gateway.loop, config, on_accept, &gateway);
    else
        log_line("cannot start: %s", errno_text(errno));
    bool has_started = gateway.listeners != NULL;
    while (has_started && gateway.state != GATEWAY_STOPPING)
        loop_turn(gateway.loop, true);
    gateway.state = GATEWAY_STOPPING;
    gateway_fini(&gateway);
    return has_started;
}
