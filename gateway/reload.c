#include "gateway/reload.h"

#include "gateway/config/certificates.h"
#include "rpc/base/budget.h"
#include "rpc/base/log.h"
#include "tls/tickets.h"

#include <event2/event.h>
#include <sys/stat.h>

/* Beyond this, endpoints that DNS has yet to list count as missing until it does. */
enum { DISCOVERY_MS = 2500 };

static void on_impatience(struct timer *timer) {}

/* Or the first calls would fail for want of an answer that is a millisecond away. */
static void await_discovery(struct gateway *gateway, const struct config *config) {
    struct timer patience = {.on_due = on_impatience};
    timer_start_in(&patience, gateway->loop, DISCOVERY_MS * MILLISECOND);
    while (gateway->state == GATEWAY_SERVING && timer_is_running(&patience) &&
           !directory_has_discovered(config))
        loop_turn(gateway->loop, true);
    timer_stop(&patience);
}

/* All that can fail, short of the listeners. Takes `config`. */
static struct plan *prepare(struct gateway *gateway, struct config *config) {
    if (!directory_resolve(&gateway->directory, config)) {
        log_line("cannot start resolving names");
        config_free(config);
        return NULL;
    }
    await_discovery(gateway, config);
    struct plan *plan = plan_new(config, &gateway->directory, &gateway->fleet, gateway->plan);
    if (!plan)
        log_line("out of memory");
    return plan;
}

/* Runs once a minute, until the control loop is freed. */
static void erase_old_ticket_keys(evutil_socket_t fd, short what, void *loop) {
    tls_tickets_erase_old_keys();
    if (event_base_once(loop_base(loop), -1, EV_TIMEOUT, erase_old_ticket_keys, loop,
                        &(struct timeval){.tv_sec = 60}) < 0)
        log_line("out of memory: old TLS ticket keys will be erased only during handshakes");
}

static void commit(struct gateway *gateway, struct plan *plan) {
    if (!gateway->plan)
        erase_old_ticket_keys(-1, 0, gateway->loop);
    budget_set_limit(plan->config->limits.buffered_bytes);
    plan->engine = gateway->engine;
    if (!engine_configure(plan->engine, &plan->config->engine.settings))
        log_line("out of memory or descriptors: some of the engine's settings are as they were");
    directory_settle(&gateway->directory, plan->config);
    fleet_refresh(&gateway->fleet);
    admin_sweep(&gateway->admin);
    catalog_take_over(plan->catalog);
    plan_release(gateway->plan);
    gateway->plan = plan;
    gateway->switching_count = gateway->reactor_count;
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_switch(gateway->reactors[i], plan);
    while (gateway->switching_count)
        loop_turn(gateway->loop, true);
}

bool gateway_apply(struct gateway *gateway, struct config *config) {
    struct plan *plan = prepare(gateway, config);
    if (plan && gateway->state == GATEWAY_SERVING &&
        (gateway->plan || log_writer_open(gateway->access_log, plan->config->access_log)) &&
        listeners_update(&gateway->listeners, plan->config)) {
        commit(gateway, plan);
        return true;
    }
    directory_settle(&gateway->directory, gateway->plan ? gateway->plan->config : NULL);
    plan_release(plan);
    return false;
}

/* NULL after logging its mistakes. */
static struct config *read_again(const struct config *current) {
    const char *path = current->path;
    struct stat file;
    if (stat(path, &file) == 0 && !S_ISREG(file.st_mode)) { /* A pipe would block this thread. */
        log_line("%s: is not a regular file, so it cannot be read again", path);
        return NULL;
    }
    struct string errors = {0};
    struct config *config = config_from_file(path, &errors);
    if (config && !config_keeps_valid_certificates(config, current, &errors)) {
        config_free(config);
        config = NULL;
    }
    for (struct text rest = string_text(&errors); rest.length;) {
        struct text line = text_split(&rest, '\n');
        log_line("%.*s", TEXT_ARGS(line));
    }
    string_fini(&errors);
    return config;
}

static void name_what_needs_a_restart(const struct gateway *gateway) {
    const struct config *config = gateway->plan->config;
    if (config->workers != gateway->reactor_count)
        log_line("workers stays at %zu: a change needs a restart", gateway->reactor_count);
    if (!directory_uses_resolvers_of(&gateway->directory, config))
        log_line("resolvers stay as they were: a change needs a restart");
}

void gateway_reload(struct gateway *gateway) {
    if (!gateway->plan->config->path) {
        log_line("there is no file to reload: the configuration came from flags");
        return;
    }
    struct config *config = read_again(gateway->plan->config);
    bool has_failed = !config || !gateway_apply(gateway, config);
    ++*(has_failed ? &gateway->reloads.failed : &gateway->reloads.succeeded);
    gateway->reloads.has_last_failed = has_failed;
    log_writer_open(gateway->access_log, gateway->plan->config->access_log);
    if (!has_failed) {
        name_what_needs_a_restart(gateway);
        log_line("reloaded %s", gateway->plan->config->path);
    } else {
        log_line("the reload failed: keeping the configuration in force");
    }
}
