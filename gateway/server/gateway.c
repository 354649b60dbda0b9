#include "gateway/server/gateway.h"

#include "gateway/server/notify.h"
#include "gateway/server/reload.h"
#include "gateway/server/status_collector.h"
#include "gateway/server/upgrade/takeover.h"
#include "rpc/base/cgroup.h"
#include "rpc/base/log.h"
#include "tls/tickets.h"

#include <errno.h>
#include <event2/event.h>
#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

static bool on_accept(void *argument, int fd, struct listener_generation *generation,
                      struct tls_context *tls) {
    struct gateway *gateway = argument;
    if (generation->is_admin) {
        admin_server_add_client(&gateway->admin, fd, generation);
        return true;
    }
    size_t limit = gateway->snapshot->config->limits.connections;
    return connection_limit_add(&gateway->connection_limit, limit, fd, generation, tls);
}

static bool is_ready(void *argument) {
    const struct gateway *gateway = argument;
    return gateway->state == GATEWAY_SERVING || gateway->is_replaced;
}

static void on_discovery_update(void *argument) {
    struct gateway *gateway = argument;
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_refresh(gateway->reactors[i]);
    loop_defer(gateway->loop, &gateway->refresh);
}

static void refresh(struct task *task) {
    channel_pool_refresh(&CONTAINER_OF(task, struct gateway, refresh)->channel_pool);
}

static void on_reactor_reloaded(struct reactor_callbacks *callbacks, bool has_succeeded) {
    struct gateway *gateway = CONTAINER_OF(callbacks, struct gateway, callbacks);
    gateway->reloading_count--;
    gateway->has_reactor_failed |= !has_succeeded;
}

static void expire_ticket_keys(struct timer *timer) {
    tls_tickets_erase_old_keys();
    timer_start_in(timer, CONTAINER_OF(timer, struct gateway, ticket_expiry)->loop, 60 * SECOND);
}

static void on_reactor_drained(struct reactor_callbacks *callbacks) {
    CONTAINER_OF(callbacks, struct gateway, callbacks)->drained_count++;
}

/* A drained reactor keeps running until all have drained, because a slot that other reactors wait
 * for may be in a task that was posted to it. A replaced process also answers its last probes,
 * and stays for the slots that `on_cancel: hold` keeps after their clients have gone. */
static bool has_drained(const struct gateway *gateway) {
    return gateway->drained_count == gateway->reactor_count &&
           !(gateway->is_replaced &&
             (gateway->admin.clients.first || slot_ledger_holds_slots(&gateway->ledger)));
}

static void on_drain_timeout(struct timer *timer) {
    log_line("drain_timeout has passed: ending the calls that are left");
    CONTAINER_OF(timer, struct gateway, drain_timeout)->state = GATEWAY_STOPPING;
}

static void drain(struct gateway *gateway) {
    if (gateway->state == GATEWAY_STOPPING)
        return;
    gateway->state = GATEWAY_DRAINING;
    gateway->ledger.is_draining = true;
    listeners_drain(&gateway->listeners);
    connection_limit_refuse_waiting(&gateway->connection_limit);
    log_line("draining: finishing the calls in flight");
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_drain(gateway->reactors[i], gateway->is_replaced);
    timer_start_in(&gateway->drain_timeout, gateway->loop,
                   gateway->snapshot->config->drain_timeout_ns);
}

static void on_drain_delay_over(struct timer *timer) {
    drain(CONTAINER_OF(timer, struct gateway, drain_delay));
}

static void begin_stopping(struct gateway *gateway) {
    int64_t delay_ns = gateway->snapshot->config->drain_delay_ns;
    handover_cancel(&gateway->handover);
    notify_service_manager("STOPPING=1\nSTATUS=draining");
    if (!delay_ns) {
        drain(gateway);
        return;
    }
    gateway->state = GATEWAY_UNREADY;
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_fail_health_checks(gateway->reactors[i]);
    log_line("stopping: not ready, but accepting until drain_delay has passed");
    timer_start_in(&gateway->drain_delay, gateway->loop, delay_ns);
}

static void on_replaced(struct handover *handover, pid_t successor) {
    struct gateway *gateway = CONTAINER_OF(handover, struct gateway, handover);
    gateway->is_replaced = true;
    if (gateway->wants_reload) /* The new process may have read its files before they changed. */
        kill(successor, SIGHUP);
    admin_server_drain(&gateway->admin);
    log_line("upgraded: process %d has taken over", successor);
    drain(gateway);
}

/* A replaced process is already draining, so it too stops at once only on a second signal. */
static void on_stop_signal(struct gateway *gateway) {
    if (gateway->has_stop_signal || !gateway->snapshot || gateway->listeners.is_on_hold)
        gateway->state = GATEWAY_STOPPING;
    else if (gateway->state == GATEWAY_SERVING)
        begin_stopping(gateway);
    gateway->has_stop_signal = true;
}

static void on_signal(evutil_socket_t fd, short what, void *argument) {
    struct gateway *gateway = argument;
    struct signalfd_siginfo info;
    if (read(fd, &info, sizeof info) != sizeof info)
        return;
    if (info.ssi_signo == SIGHUP)
        gateway->wants_reload = true;
    else if (info.ssi_signo != SIGUSR2)
        on_stop_signal(gateway);
    else if (handover_is_under_way(&gateway->handover))
        log_line("ignoring SIGUSR2: an upgrade is under way");
    else
        gateway->wants_upgrade = true;
}

static void gateway_fini(struct gateway *gateway) {
    gateway->state = GATEWAY_STOPPING;
    handover_cancel(&gateway->handover);
    listeners_close(&gateway->listeners);
    connection_limit_refuse_waiting(&gateway->connection_limit);
    overload_close(&gateway->connection_limit.overload);
    overload_close(&gateway->memory_limit.overload);
    admin_server_close(&gateway->admin);
    timer_stop(&gateway->drain_delay);
    timer_stop(&gateway->drain_timeout);
    timer_stop(&gateway->ticket_expiry);
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_stop(gateway->reactors[i]);
    engine_stop(gateway->engine); /* Posts its last tasks to the reactors' loops. */
    slot_ledger_close(&gateway->ledger);
    discovery_fini(&gateway->discovery);
    if (gateway->snapshot)
        schema_cache_retire(gateway->snapshot->schemas);
    if (gateway->snapshot)
        providers_stop(gateway->snapshot->providers);
    channel_pool_close(&gateway->channel_pool);
    snapshot_release(gateway->snapshot);
    loop_turn(gateway->loop, false); /* Runs the last tasks that the reactors posted. */
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_free(gateway->reactors[i]);
    free(gateway->reactors);
    engine_free(gateway->engine);
    log_writer_free(gateway->access_log);
    connection_limit_fini(&gateway->connection_limit);
    memory_limit_fini(&gateway->memory_limit);
    if (gateway->signals) {
        int fd = event_get_fd(gateway->signals);
        event_free(gateway->signals);
        close(fd);
    }
    loop_free(gateway->loop);
    CHECK(slot_queue_count() == 0); /* Lifetime rule L13. */
}

/* The signals stay blocked in every thread and are read from a signalfd. Handlers would not work:
 * PoCL's compiler installs its own, which delete its files and briefly restore the default. */
static bool listen_for_signals(struct gateway *gateway) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGUSR2);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    int fd = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (fd >= 0)
        gateway->signals =
            event_new(loop_base(gateway->loop), fd, EV_READ | EV_PERSIST, on_signal, gateway);
    return gateway->signals && event_add(gateway->signals, NULL) == 0;
}

static bool gateway_init(struct gateway *gateway, struct loop *loop, size_t workers,
                         char **arguments) {
    *gateway = (struct gateway){
        .loop = loop,
        .discovery = {loop, on_discovery_update, .argument = gateway},
        .channel_pool.loop = loop,
        .refresh.run = refresh,
        .listeners = {loop, on_accept, .argument = gateway},
        .callbacks = {loop, on_reactor_reloaded, on_reactor_drained},
        .reactors = calloc(workers, sizeof(void *)),
        .admin = {loop, .callbacks = {is_ready, status_collect, gateway, &gateway->snapshot}},
        .access_log = log_writer_new(),
        .started_ns = loop_now(loop),
        .drain_delay.on_due = on_drain_delay_over,
        .drain_timeout.on_due = on_drain_timeout,
        .ticket_expiry.on_due = expire_ticket_keys};
    expire_ticket_keys(&gateway->ticket_expiry);
    gateway->engine = engine_new(engine_drivers, cgroup_cpus());
    gateway->ledger = (struct slot_ledger){loop, .engine = gateway->engine};
    gateway->handover = (struct handover){
        loop,      gateway->engine,           &gateway->listeners, &gateway->ledger,
        arguments, .on_replaced = on_replaced};
    if (!gateway->engine || !listen_for_signals(gateway) || !gateway->reactors ||
        !gateway->access_log ||
        !connection_limit_init(&gateway->connection_limit, loop, &gateway->listeners,
                               gateway->reactors, workers) ||
        !memory_limit_init(&gateway->memory_limit, workers))
        return false;
    for (size_t i = 0; i < workers; gateway->reactor_count = ++i) {
        if (!(gateway->reactors[i] = reactor_new(&gateway->callbacks, i, gateway->access_log)))
            return false;
        reactor_join_overload(gateway->reactors[i], &gateway->connection_limit.overload);
        reactor_join_overload(gateway->reactors[i], &gateway->memory_limit.overload);
    }
    return true;
}

static void reload(struct gateway *gateway) {
    gateway->wants_reload = false;
    if (gateway->state != GATEWAY_SERVING) {
        log_writer_open(gateway->access_log, gateway->snapshot->config->access_log);
        return;
    }
    notify_service_manager("RELOADING=1\nMONOTONIC_USEC=%" PRId64, clock_now() / 1000);
    gateway_reload(gateway);
    if (gateway->state == GATEWAY_SERVING)
        notify_service_manager("READY=1\nSTATUS=serving");
}

static void upgrade(struct gateway *gateway) {
    gateway->wants_upgrade = false;
    if (gateway->state == GATEWAY_SERVING)
        handover_start(&gateway->handover);
    else
        log_line("ignoring SIGUSR2: this process is stopping");
}

/* A reload and an upgrade each wait for the other to end. */
static void serve(struct gateway *gateway) {
    while (gateway->state != GATEWAY_STOPPING && !has_drained(gateway)) {
        listeners_reserve_fds(&gateway->listeners);
        if (gateway->wants_reload && !handover_is_under_way(&gateway->handover))
            reload(gateway);
        else if (gateway->wants_upgrade)
            upgrade(gateway);
        else
            loop_turn(gateway->loop, true);
    }
}

/* Takes `config`. Returns false, after logging why, unless the gateway is now accepting. */
static bool start(struct gateway *gateway, struct config *config, struct takeover *takeover) {
    if (!takeover_begin(takeover, gateway)) {
        config_free(config);
        return false;
    }
    if (gateway_apply(gateway, config) != APPLIED_ALL || !takeover_complete(takeover, gateway))
        return false;
    /* In an upgrade the old process sends this, because systemd hears only the main process. */
    if (takeover->fd < 0 && gateway->state == GATEWAY_SERVING)
        notify_service_manager("READY=1\nSTATUS=serving");
    return true;
}

bool gateway_run(struct config *config, char **arguments) {
    struct gateway gateway;
    struct takeover takeover;
    takeover_init(&takeover);
    budget_exempt_thread(); /* Health checks and admin probes must pass under overload. */
    struct loop *loop = loop_new();
    bool is_ok = loop && gateway_init(&gateway, loop, config->workers, arguments);
    if (is_ok) {
        is_ok = start(&gateway, config, &takeover) || gateway.state == GATEWAY_STOPPING;
        takeover_fini(&takeover, &gateway);
    } else {
        log_line("cannot start: %s", errno_text(errno));
        config_free(config);
    }
    if (is_ok)
        serve(&gateway);
    if (loop)
        gateway_fini(&gateway);
    return is_ok;
}
