#include "rpc/upstream/standing.h"

#include "rpc/base/log.h"
#include "rpc/upstream/channel.h"

#include <stdio.h>

enum { MOST_DOUBLINGS = 3, ERROR_WEIGHT = 2, HIGHEST_ERROR_SCORE = 4 };

static bool is_ejected(const struct subchannel *subchannel) {
    return timer_is_running(&subchannel->standing.ejection);
}

static void reassess(struct subchannel *subchannel) {
    struct standing *standing = &subchannel->standing;
    bool was_down = standing->is_down, was_shunned = standing->is_shunned;
    standing->is_down = subchannel->is_closed || standing->reach != REACH_FINE ||
                        standing->verdict == VERDICT_UNFIT;
    standing->is_shunned =
        is_ejected(subchannel) || standing->is_silent || standing->verdict == VERDICT_UNTRIED;
    bool has_improved = !standing->is_down && (was_down || (was_shunned && !standing->is_shunned));
    if (has_improved && subchannel->channel)
        channel_notify_watchers(subchannel->channel, subchannel);
}

/* Ejection. */

static void eject(struct subchannel *subchannel, const struct ejection_settings *settings) {
    struct standing *standing = &subchannel->standing;
    int64_t time_ns = settings->time_ns << size_min(standing->ejections++, MOST_DOUBLINGS);
    timer_start_in(&standing->ejection, subchannel->loop, time_ns);
    if (backend_note_ejected(subchannel->backend, true))
        log_line("%s is ejected for %gs: it failed %zu calls in a row", subchannel->backend->label,
                 (double)time_ns / SECOND, standing->outlier.failures);
    standing->outlier.witness = NULL;
    reassess(subchannel);
}

/* Its count of failures stands, so one more ejects it again, if its peers still do better. */
static void on_ejection_over(struct timer *timer) {
    struct subchannel *subchannel = CONTAINER_OF(timer, struct subchannel, standing.ejection);
    if (backend_note_ejected(subchannel->backend, false))
        log_line("%s is no longer ejected", subchannel->backend->label);
    reassess(subchannel);
}

static void pardon(struct subchannel *subchannel) {
    if (is_ejected(subchannel))
        backend_note_ejected(subchannel->backend, false);
    timer_stop(&subchannel->standing.ejection);
    outlier_clear(&subchannel->standing.outlier);
    subchannel->standing.ejections = subchannel->standing.error_score = 0;
}

void standing_note_outcome(struct subchannel *subchannel, enum outcome outcome,
                           const struct call_identity *identity) {
    struct standing *standing = &subchannel->standing;
    if (outcome == OUTCOME_SUCCESS)
        standing->error_score -= standing->error_score > 0;
    else
        standing->error_score =
            (unsigned)size_min(standing->error_score + ERROR_WEIGHT, HIGHEST_ERROR_SCORE);
    if (outcome != OUTCOME_FAULT) {
        standing->ejections = 0;
        outlier_note_success(subchannel, identity);
    } else if (outlier_note_failure(subchannel, *identity) && !is_ejected(subchannel)) {
        eject(subchannel, &subchannel->channel->subchannel_list->roster->balance.ejection);
    }
}

/* Reachability and fitness. */

static bool is_backend_unreachable(const struct standing *standing) {
    return standing->reach != REACH_FINE && standing->reach != REACH_LOCAL_FAILURE;
}

void standing_note_unreachable(struct subchannel *subchannel, enum reach reach, const char *cause) {
    struct standing *standing = &subchannel->standing;
    bool is_known = is_backend_unreachable(standing);
    if (reach == REACH_LOCAL_FAILURE && is_known)
        return;
    standing->reach = reach;
    if (reach == REACH_LOCAL_FAILURE) {
        snprintf(standing->failure, sizeof standing->failure,
                 "the gateway cannot open a connection (%s)", cause);
    } else {
        snprintf(standing->failure, sizeof standing->failure, "%s", cause);
        if (!is_known && backend_note_unreachable(subchannel->backend, true, cause))
            log_line("%s is down: %s", subchannel->backend->label, cause);
        pardon(subchannel); /* What comes back is a new process. */
    }
    reassess(subchannel);
}

/* Whether this loop is the first to say so, or the last to take it back. */
static bool set_silent(struct subchannel *subchannel, bool is_silent) {
    if (subchannel->standing.is_silent == is_silent)
        return false;
    subchannel->standing.is_silent = is_silent;
    atomic_int *count = &subchannel->backend->silent_loops;
    return subchannel->channel && (is_silent ? ++*count == 1 : --*count == 0);
}

void standing_note_silent(struct subchannel *subchannel) {
    if (set_silent(subchannel, true))
        log_line("%s is avoided: it does not answer a ping", subchannel->backend->label);
    reassess(subchannel);
}

void standing_note_connected(struct subchannel *subchannel) {
    struct standing *standing = &subchannel->standing;
    if (standing->reach == REACH_FINE && !standing->is_silent)
        return;
    bool is_news = set_silent(subchannel, false);
    if (is_backend_unreachable(standing))
        is_news = backend_note_unreachable(subchannel->backend, false, NULL);
    if (is_news)
        log_line("%s is up", subchannel->backend->label);
    standing->reach = REACH_FINE;
    standing_read_verdict(subchannel);
}

void standing_read_verdict(struct subchannel *subchannel) {
    struct standing *standing = &subchannel->standing;
    char unused[CAUSE_SIZE];
    bool has_own_cause = standing->reach != REACH_FINE || subchannel->is_closed;
    if (subchannel->channel)
        standing->verdict =
            backend_verdict(subchannel->backend, has_own_cause ? unused : standing->failure);
    reassess(subchannel);
}

void standing_init(struct subchannel *subchannel) {
    subchannel->standing.ejection.on_due = on_ejection_over;
    standing_read_verdict(subchannel);
}

void standing_close(struct subchannel *subchannel) {
    struct standing *standing = &subchannel->standing;
    if (is_backend_unreachable(standing))
        backend_note_unreachable(subchannel->backend, false, NULL);
    standing->reach = REACH_FINE;
    set_silent(subchannel, false);
    pardon(subchannel);
    snprintf(standing->failure, sizeof standing->failure, "the gateway is stopping");
    reassess(subchannel);
}
