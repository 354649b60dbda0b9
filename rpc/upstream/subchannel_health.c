#include "rpc/upstream/subchannel_health.h"

#include "rpc/base/log.h"
#include "rpc/upstream/channel.h"

#include <stdio.h>

enum { MAX_DOUBLINGS = 3, ERROR_WEIGHT = 2, HIGHEST_ERROR_SCORE = 4 };

static bool is_ejected(const struct subchannel *subchannel) {
    return timer_is_running(&subchannel->health.ejection);
}

static void update_state(struct subchannel *subchannel) {
    struct subchannel_health *health = &subchannel->health;
    bool was_down = health->is_down, was_last_resort = health->is_last_resort;
    health->is_down = subchannel->is_closed || health->connect_result != CONNECT_OK ||
                      health->health_status == HEALTH_STATUS_UNHEALTHY;
    health->is_last_resort = is_ejected(subchannel) || health->is_silent ||
                             health->health_status == HEALTH_STATUS_UNKNOWN;
    bool has_improved =
        !health->is_down && (was_down || (was_last_resort && !health->is_last_resort));
    if (has_improved && subchannel->channel)
        channel_notify_watchers(subchannel->channel, subchannel);
}

/* The failure count is kept, so one more failure ejects it again if its peers still do better. */
static void on_ejection_over(struct timer *timer) {
    struct subchannel *subchannel = CONTAINER_OF(timer, struct subchannel, health.ejection);
    if (--subchannel->endpoint->ejected_loops == 0)
        log_line("%s is no longer ejected", subchannel->endpoint->label);
    update_state(subchannel);
}

static void eject(struct subchannel *subchannel, const struct ejection_settings *settings) {
    struct subchannel_health *health = &subchannel->health;
    int64_t time_ns = settings->time_ns << size_min(health->ejections++, MAX_DOUBLINGS);
    health->ejection.on_due = on_ejection_over;
    timer_start_in(&health->ejection, subchannel->loop, time_ns);
    if (++subchannel->endpoint->ejected_loops == 1)
        log_line("%s is ejected for %gs: it failed %zu calls in a row", subchannel->endpoint->label,
                 (double)time_ns / SECOND, health->outlier.failures);
    health->outlier.healthy_peer = NULL;
    update_state(subchannel);
}

static void reset_ejection(struct subchannel *subchannel) {
    if (is_ejected(subchannel))
        subchannel->endpoint->ejected_loops--;
    timer_stop(&subchannel->health.ejection);
    outlier_clear(&subchannel->health.outlier);
    subchannel->health.ejections = subchannel->health.error_score = 0;
}

void subchannel_health_note_outcome(struct subchannel *subchannel, enum outcome outcome,
                                    const struct call_identity *identity) {
    struct subchannel_health *health = &subchannel->health;
    if (outcome == OUTCOME_SUCCESS)
        health->error_score -= health->error_score > 0;
    else
        health->error_score =
            (unsigned)size_min(health->error_score + ERROR_WEIGHT, HIGHEST_ERROR_SCORE);
    if (outcome != OUTCOME_SERVER_ERROR) {
        health->ejections = 0;
        outlier_note_success(subchannel, identity);
    } else if (outlier_note_failure(subchannel, *identity) && !is_ejected(subchannel)) {
        eject(subchannel, &subchannel->channel->subchannel_list->endpoint_set->balance.ejection);
    }
}

static bool is_backend_unreachable(const struct subchannel_health *health) {
    return health->connect_result != CONNECT_OK && health->connect_result != CONNECT_LOCAL_FAILURE;
}

void subchannel_health_note_unreachable(struct subchannel *subchannel, enum connect_result result,
                                        const char *cause) {
    struct subchannel_health *health = &subchannel->health;
    bool is_known = is_backend_unreachable(health);
    if (result == CONNECT_LOCAL_FAILURE && is_known)
        return;
    health->connect_result = result;
    if (result == CONNECT_LOCAL_FAILURE) {
        snprintf(health->failure, sizeof health->failure,
                 "the gateway cannot open a connection (%s)", cause);
    } else {
        snprintf(health->failure, sizeof health->failure, "%s", cause);
        if (!is_known && endpoint_note_unreachable(subchannel->endpoint, true, cause))
            log_line("%s is down: %s", subchannel->endpoint->label, cause);
        reset_ejection(subchannel); /* The backend that comes back will be a new process. */
    }
    update_state(subchannel);
}

/* Returns true if this loop is the first to report silence, or the last to clear it. */
static bool set_silent(struct subchannel *subchannel, bool is_silent) {
    if (subchannel->health.is_silent == is_silent)
        return false;
    subchannel->health.is_silent = is_silent;
    atomic_int *count = &subchannel->endpoint->silent_loops;
    return subchannel->channel && (is_silent ? ++*count == 1 : --*count == 0);
}

void subchannel_health_note_silent(struct subchannel *subchannel) {
    if (set_silent(subchannel, true))
        log_line("%s is avoided: it does not answer a ping", subchannel->endpoint->label);
    update_state(subchannel);
}

void subchannel_health_note_connected(struct subchannel *subchannel) {
    struct subchannel_health *health = &subchannel->health;
    if (health->connect_result == CONNECT_OK && !health->is_silent)
        return;
    bool has_changed = set_silent(subchannel, false);
    if (is_backend_unreachable(health))
        has_changed = endpoint_note_unreachable(subchannel->endpoint, false, NULL);
    if (has_changed)
        log_line("%s is up", subchannel->endpoint->label);
    health->connect_result = CONNECT_OK;
    subchannel_health_refresh(subchannel);
}

void subchannel_health_refresh(struct subchannel *subchannel) {
    struct subchannel_health *health = &subchannel->health;
    bool has_own_cause = health->connect_result != CONNECT_OK || subchannel->is_closed;
    if (subchannel->channel)
        health->health_status =
            endpoint_health_status(subchannel->endpoint, has_own_cause ? NULL : health->failure);
    update_state(subchannel);
}

void subchannel_health_close(struct subchannel *subchannel) {
    struct subchannel_health *health = &subchannel->health;
    if (is_backend_unreachable(health))
        endpoint_note_unreachable(subchannel->endpoint, false, NULL);
    health->connect_result = CONNECT_OK;
    set_silent(subchannel, false);
    reset_ejection(subchannel);
    snprintf(health->failure, sizeof health->failure, "the gateway is stopping");
    update_state(subchannel);
}
