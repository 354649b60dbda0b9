#include "gateway/server/reload.h"

#include "gateway/config/certificates.h"
#include "rpc/base/log.h"

enum {
    /* After this wait, endpoints that DNS has not yet returned count as missing until it does. */
    DISCOVERY_MS = 2500,
    /* After this wait, a listener's host name counts as having failed to resolve. */
    LISTENER_NAMES_MS = 30000,
    POLL_MS = 5,
};

/* The objects that must exist before a configuration can be applied. */
struct preparation {
    struct snapshot *snapshot;
    struct listener_names *names;
    struct engine_update *engine;
};

static void wake_up(struct timer *timer) {}

/* Waits for DNS, so that the first calls do not fail just before its answer arrives. */
static void await_names(struct gateway *gateway, const struct config *config,
                        const struct listener_names *names) {
    struct timer poll = {.on_due = wake_up};
    for (int64_t start_ns = loop_now(gateway->loop); gateway->state == GATEWAY_SERVING;) {
        int64_t waited_ms = (loop_now(gateway->loop) - start_ns) / MILLISECOND;
        if ((waited_ms >= DISCOVERY_MS || discovery_has_dns_answers(config)) &&
            (waited_ms >= LISTENER_NAMES_MS || listener_names_are_resolved(names)))
            break;
        timer_start_in(&poll, gateway->loop, POLL_MS * MILLISECOND);
        loop_turn(gateway->loop, true);
    }
    timer_stop(&poll);
}

/* Waits until every reactor has run the step. Returns true if they all succeeded. */
static bool run_on_reactors(struct gateway *gateway, enum reload_step step,
                            struct snapshot *snapshot) {
    gateway->reloading_count = gateway->reactor_count;
    gateway->has_reactor_failed = false;
    for (size_t i = 0; i < gateway->reactor_count; i++)
        reactor_reload(gateway->reactors[i], step, snapshot);
    while (gateway->reloading_count)
        loop_turn(gateway->loop, true);
    return !gateway->has_reactor_failed;
}

/* Does everything that can fail, except listening. Takes `config`. Logs any failure. */
static bool prepare(struct gateway *gateway, struct config *config, struct preparation *out) {
    out->names = listener_names_new(config);
    if (!out->names || !discovery_resolve(&gateway->discovery, config)) {
        log_line("cannot start resolving names");
        config_free(config);
        return false;
    }
    await_names(gateway, config, out->names);
    out->snapshot =
        snapshot_new(config, &gateway->discovery, &gateway->channel_pool, gateway->snapshot);
    if (out->snapshot)
        out->snapshot->engine = gateway->engine;
    if (!out->snapshot || !run_on_reactors(gateway, RELOAD_PREPARE, out->snapshot)) {
        log_line("out of memory");
        return false;
    }
    struct status status = engine_prepare(gateway->engine, &config->engine.settings, &out->engine);
    bool is_prepared = status.code == RPC_OK;
    if (!is_prepared)
        log_line("cannot configure the engine: %s", status_message(&status).data);
    status_fini(&status);
    return is_prepared;
}

/* Returns false if some upstream or device could not be updated. */
static bool commit(struct gateway *gateway, const struct preparation *prepared) {
    struct snapshot *snapshot = prepared->snapshot;
    budget_set_limit(snapshot->config->limits.buffered_bytes);
    engine_commit(prepared->engine);
    bool is_complete = discovery_apply(&gateway->discovery, snapshot->config);
    is_complete &= channel_pool_refresh(&gateway->channel_pool);
    admin_server_reload(&gateway->admin, &snapshot->config->admin.address);
    if (gateway->snapshot)
        schema_cache_retire(gateway->snapshot->schemas);
    schema_cache_take_over(snapshot->schemas);
    if (gateway->snapshot)
        providers_stop(gateway->snapshot->providers);
    providers_start(snapshot->providers);
    snapshot_release(gateway->snapshot);
    gateway->snapshot = snapshot;
    return run_on_reactors(gateway, RELOAD_SWITCH, snapshot) && is_complete;
}

enum applied gateway_apply(struct gateway *gateway, struct config *config) {
    struct preparation prepared = {0};
    enum applied applied = APPLIED_NOTHING;
    if (prepare(gateway, config, &prepared) && gateway->state == GATEWAY_SERVING &&
        (gateway->snapshot || log_writer_open(gateway->access_log, config->access_log)) &&
        listeners_update(&gateway->listeners, config, prepared.names)) {
        applied = commit(gateway, &prepared) ? APPLIED_ALL : APPLIED_IN_PART;
    } else {
        engine_discard(prepared.engine);
        run_on_reactors(gateway, RELOAD_DISCARD, NULL);
        discovery_apply(&gateway->discovery, gateway->snapshot ? gateway->snapshot->config : NULL);
        snapshot_release(prepared.snapshot);
    }
    listener_names_release(prepared.names);
    return applied;
}

/* Returns NULL after logging the configuration's errors. */
static struct config *reread_config(const struct config *current) {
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

static void log_changes_that_need_a_restart(const struct gateway *gateway) {
    const struct config *config = gateway->snapshot->config;
    if (config->workers != gateway->reactor_count)
        log_line("workers stays at %zu: a change needs a restart", gateway->reactor_count);
    if (!discovery_uses_resolvers_of(&gateway->discovery, config))
        log_line("resolvers stay as they were: a change needs a restart");
}

static void count_reload(struct gateway *gateway, bool has_failed) {
    ++*(has_failed ? &gateway->reloads.failed : &gateway->reloads.succeeded);
    gateway->reloads.has_last_failed = has_failed;
}

/* Flags cannot change, but the folder that --models names can. */
static void reload_models(struct gateway *gateway) {
    const struct engine_config *engine = &gateway->snapshot->config->engine;
    struct engine_update *update = NULL;
    struct status status = engine_prepare(gateway->engine, &engine->settings, &update);
    count_reload(gateway, status.code != RPC_OK);
    if (status.code == RPC_OK) {
        engine_commit(update);
        log_line("reloaded %s", engine->models.path);
    } else {
        log_line("the reload failed: %s", status_message(&status).data);
    }
    status_fini(&status);
}

void gateway_reload(struct gateway *gateway) {
    if (!gateway->snapshot->config->path && gateway->snapshot->config->engine.models.path) {
        reload_models(gateway);
        return;
    }
    if (!gateway->snapshot->config->path) {
        log_line("there is no file to reload: the configuration came from flags");
        return;
    }
    struct config *config = reread_config(gateway->snapshot->config);
    enum applied applied = config ? gateway_apply(gateway, config) : APPLIED_NOTHING;
    bool has_failed = applied != APPLIED_ALL;
    count_reload(gateway, has_failed);
    log_writer_open(gateway->access_log, gateway->snapshot->config->access_log);
    if (!has_failed) {
        log_changes_that_need_a_restart(gateway);
        log_line("reloaded %s", gateway->snapshot->config->path);
    } else if (applied == APPLIED_IN_PART) {
        log_line("the reload failed: memory ran out, and some upstreams keep their old endpoints "
                 "until the next reload");
    } else {
        log_line("the reload failed: keeping the configuration in force");
    }
}
