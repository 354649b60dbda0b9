#include "rpc/upstream/standing.h"

#include "rpc/base/log.h"
#include "rpc/upstream/upstream.h"

#include <stdio.h>

enum { MOST_DOUBLINGS = 3 };

static bool is_ejected(const struct endpoint *endpoint) {
    return timer_is_running(&endpoint->standing.ejection);
}

static void reassess(struct endpoint *endpoint) {
    struct standing *standing = &endpoint->standing;
    bool was_down = standing->is_down, was_shunned = standing->is_shunned;
    standing->is_down =
        endpoint->is_closed || standing->is_unreachable || standing->verdict == VERDICT_UNFIT;
    standing->is_shunned = is_ejected(endpoint) || standing->verdict == VERDICT_UNTRIED;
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
                 (double)time_ns / SECOND, standing->failures);
    reassess(endpoint);
}

/* Its count of failures stands, so one more ejects it again. */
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
    endpoint->standing.failures = endpoint->standing.ejections = 0;
}

void standing_note_answer(struct endpoint *endpoint, bool is_fault) {
    struct standing *standing = &endpoint->standing;
    if (!is_fault) {
        standing->failures = standing->ejections = 0;
        return;
    }
    if (!endpoint->upstream || endpoint->is_removed || endpoint->is_closed)
        return;
    const struct roster *roster = endpoint->upstream->lineup->roster;
    const struct ejection_settings *settings = &roster->balance.ejection;
    if (++standing->failures >= settings->failures && settings->failures && roster->count > 1 &&
        !is_ejected(endpoint))
        eject(endpoint, settings);
}

/* Reachability and fitness. */

void standing_note_unreachable(struct endpoint *endpoint, const char *cause) {
    struct standing *standing = &endpoint->standing;
    snprintf(standing->failure, sizeof standing->failure, "%s", cause);
    if (!standing->is_unreachable && backend_note_unreachable(endpoint->backend, true, cause))
        log_line("%s is down: %s", endpoint->backend->label, cause);
    standing->is_unreachable = true;
    pardon(endpoint); /* What comes back is a new process. */
    reassess(endpoint);
}

void standing_note_connected(struct endpoint *endpoint) {
    if (!endpoint->standing.is_unreachable)
        return;
    endpoint->standing.is_unreachable = false;
    if (backend_note_unreachable(endpoint->backend, false, NULL))
        log_line("%s is up", endpoint->backend->label);
    standing_read_verdict(endpoint);
}

void standing_read_verdict(struct endpoint *endpoint) {
    struct standing *standing = &endpoint->standing;
    char unused[CAUSE_SIZE];
    bool has_own_cause = standing->is_unreachable || endpoint->is_closed;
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
    if (standing->is_unreachable)
        backend_note_unreachable(endpoint->backend, false, NULL);
    standing->is_unreachable = false;
    pardon(endpoint);
    snprintf(standing->failure, sizeof standing->failure, "the gateway is stopping");
    reassess(endpoint);
}
