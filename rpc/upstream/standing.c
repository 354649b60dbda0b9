#include "rpc/upstream/standing.h"

#include "rpc/base/log.h"
#include "rpc/upstream/upstream.h"

#include <stdio.h>

enum { MOST_DOUBLINGS = 3, ERROR_WEIGHT = 2, HIGHEST_ERROR_SCORE = 4 };

static bool is_ejected(const struct endpoint *endpoint) {
    return timer_is_running(&endpoint->standing.ejection);
}

static void reassess(struct endpoint *endpoint) {
    struct standing *standing = &endpoint->standing;
    bool was_down = standing->is_down, was_shunned = standing->is_shunned;
    standing->is_down =
        endpoint->is_closed || standing->reach != REACH_FINE || standing->verdict == VERDICT_UNFIT;
    standing->is_shunned =
        is_ejected(endpoint) || standing->is_silent || standing->verdict == VERDICT_UNTRIED;
    bool has_improved = !standing->is_down && (was_down || (was_shunned && !standing->is_shunned));
    if (has_improved && endpoint->upstream)
        upstream_tell_watches(endpoint->upstream, endpoint);
}

/* Ejection. */

static void eject(struct endpoint *endpoint, const struct ejection_settings *settings) {
    struct standing *standing = &endpoint->standing;
    int64_t time_ns = settings->time_ns << size_min(standing->ejections++, MOST_DOUBLINGS);
    timer_start_in(&standing->ejection, endpoint->loop, time_ns);
    if (backend_note_ejected(endpoint->backend, true))
        log_line("%s is ejected for %gs: it failed %zu calls in a row", endpoint->backend->label,
                 (double)time_ns / SECOND, standing->outlier.failures);
    standing->outlier.witness = NULL;
    reassess(endpoint);
}

/* Its count of failures stands, so one more ejects it again, if its peers still do better. */
static void on_ejection_over(struct timer *timer) {
    struct endpoint *endpoint = CONTAINER_OF(timer, struct endpoint, standing.ejection);
    if (backend_note_ejected(endpoint->backend, false))
        log_line("%s is no longer ejected", endpoint->backend->label);
    reassess(endpoint);
}

static void pardon(struct endpoint *endpoint) {
    if (is_ejected(endpoint))
        backend_note_ejected(endpoint->backend, false);
    timer_stop(&endpoint->standing.ejection);
    outlier_clear(&endpoint->standing.outlier);
    endpoint->standing.ejections = endpoint->standing.error_score = 0;
}

void standing_note_outcome(struct endpoint *endpoint, enum outcome outcome,
                           const struct call_identity *identity) {
    struct standing *standing = &endpoint->standing;
    if (outcome == OUTCOME_SUCCESS)
        standing->error_score -= standing->error_score > 0;
    else
        standing->error_score =
            (unsigned)size_min(standing->error_score + ERROR_WEIGHT, HIGHEST_ERROR_SCORE);
    if (outcome != OUTCOME_FAULT) {
        standing->ejections = 0;
        outlier_note_success(endpoint, identity);
    } else if (outlier_note_failure(endpoint, *identity) && !is_ejected(endpoint)) {
        eject(endpoint, &endpoint->upstream->lineup->roster->balance.ejection);
    }
}

/* Reachability and fitness. */

static bool is_backend_unreachable(const struct standing *standing) {
    return standing->reach != REACH_FINE && standing->reach != REACH_LOCAL_FAILURE;
}

void standing_note_unreachable(struct endpoint *endpoint, enum reach reach, const char *cause) {
    struct standing *standing = &endpoint->standing;
    bool is_known = is_backend_unreachable(standing);
    if (reach == REACH_LOCAL_FAILURE && is_known)
        return;
    standing->reach = reach;
    if (reach == REACH_LOCAL_FAILURE) {
        snprintf(standing->failure, sizeof standing->failure,
                 "the gateway cannot open a connection (%s)", cause);
    } else {
        snprintf(standing->failure, sizeof standing->failure, "%s", cause);
        if (!is_known && backend_note_unreachable(endpoint->backend, true, cause))
            log_line("%s is down: %s", endpoint->backend->label, cause);
        pardon(endpoint); /* What comes back is a new process. */
    }
    reassess(endpoint);
}

/* Whether this loop is the first to say so, or the last to take it back. */
static bool set_silent(struct endpoint *endpoint, bool is_silent) {
    if (endpoint->standing.is_silent == is_silent)
        return false;
    endpoint->standing.is_silent = is_silent;
    atomic_int *count = &endpoint->backend->silent_loops;
    return endpoint->upstream && (is_silent ? ++*count == 1 : --*count == 0);
}

void standing_note_silent(struct endpoint *endpoint) {
    if (set_silent(endpoint, true))
        log_line("%s is avoided: it does not answer a ping", endpoint->backend->label);
    reassess(endpoint);
}

void standing_note_connected(struct endpoint *endpoint) {
    struct standing *standing = &endpoint->standing;
    if (standing->reach == REACH_FINE && !standing->is_silent)
        return;
    bool is_news = set_silent(endpoint, false);
    if (is_backend_unreachable(standing))
        is_news = backend_note_unreachable(endpoint->backend, false, NULL);
    if (is_news)
        log_line("%s is up", endpoint->backend->label);
    standing->reach = REACH_FINE;
    standing_read_verdict(endpoint);
}

void standing_read_verdict(struct endpoint *endpoint) {
    struct standing *standing = &endpoint->standing;
    char unused[CAUSE_SIZE];
    bool has_own_cause = standing->reach != REACH_FINE || endpoint->is_closed;
    if (endpoint->upstream)
        standing->verdict =
            backend_verdict(endpoint->backend, has_own_cause ? unused : standing->failure);
    reassess(endpoint);
}

void standing_init(struct endpoint *endpoint) {
    endpoint->standing.ejection.on_due = on_ejection_over;
    standing_read_verdict(endpoint);
}

void standing_close(struct endpoint *endpoint) {
    struct standing *standing = &endpoint->standing;
    if (is_backend_unreachable(standing))
        backend_note_unreachable(endpoint->backend, false, NULL);
    standing->reach = REACH_FINE;
    set_silent(endpoint, false);
    pardon(endpoint);
    snprintf(standing->failure, sizeof standing->failure, "the gateway is stopping");
    reassess(endpoint);
}
