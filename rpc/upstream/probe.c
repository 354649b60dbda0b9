#include "rpc/upstream/probe.h"

#include "rpc/base/log.h"
#include "rpc/grpc/health.h"
#include "rpc/grpc/stream.h"
#include "rpc/protobuf/wire.h"
#include "rpc/upstream/subchannel.h"

#include <stdlib.h>

enum {
    LARGEST_REPLY = 4096,
    /* A backend that has just failed is often just restarting, so it is asked again sooner. */
    FIRST_RECHECK_MS = 50,
    /* Of a check that cannot have arrived, as when it crosses a GOAWAY. */
    MOST_REPEATS = 3,
};

struct probe {
    struct subchannel *subchannel;
    struct cluster *cluster;               /* A reference. */
    const struct probe_settings *settings; /* NULL once it has been stopped. */
    void (*on_verdict)(void *argument);
    void *argument;
    struct timer next;
    int64_t recheck_ns;
    unsigned repeats;
    bool was_late; /* The latest check, while the backend had no work to excuse that. */

    /* The check in progress. */
    struct caller caller;
    struct call *call;
    struct request request;
    struct grpc_reader reader;
    uint64_t serving, http_status;
};

static struct probe *probe_of(struct caller *caller) {
    return CONTAINER_OF(caller, struct probe, caller);
}

static bool is_grpc(const struct probe *probe) {
    return probe->subchannel->backend->settings.protocol == PROTOCOL_GRPC;
}

static void probe_free(struct probe *probe) {
    subchannel_release(probe->subchannel);
    cluster_release(probe->cluster);
    free(probe);
}

/* The reply. */

static void on_head(struct caller *caller, const struct headers *head) {
    struct probe *probe = probe_of(caller);
    headers_read_http_status(head, &probe->http_status);
    probe->reader.encoding = grpc_encoding_of(head);
}

static void on_data(struct caller *caller, struct slice data) {
    struct probe *probe = probe_of(caller);
    call_credit(probe->call, data.length);
    for (struct slice message;
         is_grpc(probe) && grpc_next_message(&probe->reader, &data, probe->call, &message);) {
        struct wire_reader reader = {.rest = slice_text(message)};
        for (struct wire_field field; wire_next(&reader, &field);)
            if (field.number == HEALTH_RESPONSE_STATUS)
                probe->serving = field.value;
        buffer_clear(&probe->reader.message);
    }
}

static void on_credit(struct caller *caller, size_t length) {}

/* It has no health service, or will not tell a stranger. */
static bool is_sign_of_life(const struct probe *probe, const struct status *status) {
    if (!is_grpc(probe))
        return probe->http_status == 401 || probe->http_status == 403;
    return status->code == RPC_UNIMPLEMENTED || status->code == RPC_UNAUTHENTICATED ||
           status->code == RPC_PERMISSION_DENIED;
}

/* Adds nothing if the backend passed. */
static void find_fault(const struct probe *probe, const struct status *status, struct string *out) {
    const struct standing *standing = &probe->subchannel->standing;
    if (is_sign_of_life(probe, status))
        return;
    if (status->code != RPC_OK && standing->is_down)
        string_add(out, text_of(standing->failure));
    else if (status->code == RPC_DEADLINE_EXCEEDED)
        string_printf(out, "it did not answer a health check within %gs",
                      (double)probe->settings->timeout_ns / SECOND);
    else if (status->code != RPC_OK)
        string_printf(out, "its health check failed with %s%s%s", rpc_code_name(status->code),
                      status_message(status).length ? ": " : "", status_message(status).data);
    else if (is_grpc(probe) && probe->serving != HEALTH_SERVING)
        string_printf(out, "its health check says %s",
                      probe->serving == HEALTH_NOT_SERVING ? "NOT_SERVING" : "UNKNOWN");
    else if (!is_grpc(probe) && probe->http_status >= (probe->settings->path ? 400 : 500))
        string_printf(out, "its health check answered HTTP %u", (unsigned)probe->http_status);
}

static void pronounce(struct probe *probe, const char *fault) {
    struct backend *backend = probe->subchannel->backend;
    char before[CAUSE_SIZE];
    bool was_unfit = backend_verdict(backend, before) == VERDICT_UNFIT;
    if (!backend_set_verdict(backend, fault ? VERDICT_UNFIT : VERDICT_FIT, fault))
        return;
    probe->on_verdict(probe->argument);
    if (fault && !was_unfit && !probe->subchannel->standing.is_down) /* Which is logged already. */
        log_line("%s is down: %s", backend->label, fault);
    else if (!fault && was_unfit)
        log_line("%s passes its health check", backend->label);
}

static bool has_fit_peer(const struct probe *probe) {
    struct roster *roster = cluster_roster(probe->cluster);
    char unused[CAUSE_SIZE];
    bool is_so = false;
    for (size_t i = 0; i < roster->count && !is_so; i++) {
        struct backend *peer = roster->seats[i].backend;
        is_so = peer != probe->subchannel->backend && backend_verdict(peer, unused) == VERDICT_FIT;
    }
    roster_release(roster);
    return is_so;
}

/* A worker may be unable to answer while it computes. If its calls have nowhere else to go, taking
 * it out would only fail them. */
static bool excuses_lateness(struct probe *probe, const struct status *status) {
    const struct backend *backend = probe->subchannel->backend;
    bool is_late = status->code == RPC_DEADLINE_EXCEEDED ||
                   probe->subchannel->standing.reach == REACH_TIMED_OUT;
    bool is_working = backend->needs_slot && backend->busy_loops;
    bool is_first = !probe->was_late;
    probe->was_late = is_late && !is_working;
    return is_late && (is_first || is_working) && !has_fit_peer(probe);
}

/* How long after the start of the last check the next one is due. */
static int64_t judge(struct probe *probe, const struct status *status) {
    if (status->replay != REPLAY_UNSAFE && !probe->subchannel->standing.is_down &&
        probe->repeats++ < MOST_REPEATS)
        return 0;
    probe->repeats = 0;
    bool is_our_failure = status->code != RPC_OK && probe->subchannel->pool.local_failure_ns;
    if (is_our_failure || excuses_lateness(probe, status))
        return probe->settings->interval_ns;
    struct string fault = {0};
    find_fault(probe, status, &fault);
    pronounce(probe, fault.data);
    probe->recheck_ns = !fault.data         ? 0
                        : probe->recheck_ns ? 2 * probe->recheck_ns
                                            : FIRST_RECHECK_MS * MILLISECOND;
    string_fini(&fault);
    if (probe->recheck_ns > probe->settings->interval_ns)
        probe->recheck_ns = probe->settings->interval_ns;
    return probe->recheck_ns ? probe->recheck_ns : probe->settings->interval_ns;
}

static void on_done(struct caller *caller, struct status *status) {
    struct probe *probe = probe_of(caller);
    if (status->is_relayed && !probe->http_status) /* The head was the whole reply. */
        on_head(caller, &status->trailers);
    if (probe->settings)
        timer_start(&probe->next, probe->subchannel->loop,
                    probe->request.arrival_ns + judge(probe, status));
    probe->call = NULL;
    request_fini(&probe->request);
    grpc_reader_fini(&probe->reader);
    if (!probe->settings)
        probe_free(probe);
}

/* The request. */

static void send_question(struct probe *probe) {
    struct string question = {0};
    if (probe->settings->service)
        wire_add_bytes(&question, HEALTH_REQUEST_SERVICE, text_of(probe->settings->service));
    if (question.is_broken)
        call_fail_to_hold(probe->call);
    grpc_send_message(probe->call, slice_of(string_text(&question)));
    string_fini(&question);
}

static void check(struct timer *timer) {
    struct probe *probe = CONTAINER_OF(timer, struct probe, next);
    const struct probe_settings *settings = probe->settings;
    struct loop *loop = probe->subchannel->loop;
    const char *path = is_grpc(probe) ? HEALTH_PREFIX "Check" : settings->path;
    struct status status = backend_request_init(&probe->request, probe->subchannel->backend,
                                                text_of(path ? path : "/"), loop);
    request_limit_time(&probe->request, settings->timeout_ns);
    probe->reader = (struct grpc_reader){.message_size = LARGEST_REPLY};
    probe->serving = probe->http_status = 0;
    if (status.code == RPC_OK)
        probe->call = subchannel_call_new(probe->subchannel, &probe->request, &probe->caller);
    status_fini(&status);
    if (!probe->call) { /* Our own lack of memory says nothing about the backend. */
        request_fini(&probe->request);
        timer_start_in(timer, loop, settings->interval_ns);
        return;
    }
    call_set_deadline(probe->call, probe->request.deadline_ns);
    call_start(probe->call);
    if (is_grpc(probe))
        send_question(probe);
    call_half_close(probe->call);
}

struct probe *probe_start(struct loop *loop, struct cluster *cluster, struct backend *backend,
                          const struct probe_settings *settings, void (*on_verdict)(void *argument),
                          void *argument) {
    static const struct caller_ops ops = {on_head, on_data, on_credit, on_done};
    struct probe *probe = malloc(sizeof *probe);
    if (!probe)
        return NULL;
    *probe = (struct probe){.subchannel = subchannel_new(loop, backend, NULL),
                            .settings = settings,
                            .on_verdict = on_verdict,
                            .argument = argument,
                            .next.on_due = check,
                            .caller.ops = &ops};
    if (!probe->subchannel) {
        free(probe);
        return NULL;
    }
    probe->cluster = cluster_retain(cluster);
    timer_start(&probe->next, loop, loop_now(loop));
    return probe;
}

void probe_configure(struct probe *probe, const struct probe_settings *settings) {
    struct loop *loop = probe->subchannel->loop;
    probe->settings = settings;
    if (!probe->call) /* The interval may have been a long one. */
        timer_start(&probe->next, loop, loop_now(loop));
}

void probe_refresh(struct probe *probe) {
    if (probe)
        subchannel_refresh(probe->subchannel);
}

void probe_stop(struct probe *probe) {
    if (!probe)
        return;
    probe->settings = NULL;
    timer_stop(&probe->next);
    if (probe->call)
        call_cancel(probe->call);
    else
        probe_free(probe);
}
