/* Decides when an upstream is asked for its types and about what, and publishes the results. */
#include "gateway/schemas/cache_entry.h"

#include "rpc/base/log.h"

#include <stdlib.h>

enum {
    /* The result of a round stands for this long, whatever it was: the bound on how often we ask.
     * A round of more endpoints earns a longer rest. */
    REST_MS = 250,
    ENDPOINTS_PER_REST = 16,
    BURST = 4, /* Rounds for new unknowns may put off this many rests. */
    MOST_PER_ROUND = 8 * UNKNOWNS_MOST,
    MOST_ASKED = 4096,
};

static struct cache_entry *cache_entry_of(struct schema_fetcher_owner *owner) {
    return CONTAINER_OF(owner, struct cache_entry, control.owner);
}

static struct schema_request *schema_request_of(struct link *link) {
    return CONTAINER_OF(link, struct schema_request, mail.link);
}

static void answer(struct schema_request *query) {
    link_remove(&query->mail.link);
    query->mail.run = query->on_reply;
    loop_post(query->home, &query->mail);
}

/* What has been asked about. All of these need the lock. */

int64_t *cache_entry_find_asked(const struct cache_entry *entry, struct text unknown) {
    int64_t *asked_ns = name_table_find(&entry->shared.asked, unknown);
    return asked_ns && *asked_ns > atomic_load(&entry->upstream->disturbed_ns) ? asked_ns : NULL;
}

static void forget_asked(struct cache_entry *entry) {
    name_table_fini(&entry->shared.asked);
    arena_fini(&entry->shared.asked_storage);
}

static void note_asked(struct cache_entry *entry, struct text unknown) {
    if (entry->shared.asked.count == MOST_ASKED)
        forget_asked(entry);
    int64_t *asked_ns = name_table_find(&entry->shared.asked, unknown);
    if (!asked_ns) {
        asked_ns =
            arena_allocate(&entry->shared.asked_storage, 1, sizeof *asked_ns + unknown.length);
        if (!asked_ns)
            return;
        unknown.data = memcpy(asked_ns + 1, unknown.data, unknown.length);
        if (!name_table_add(&entry->shared.asked, unknown, asked_ns))
            return;
    }
    *asked_ns = entry->control.asked_ns;
}

/* Starting a round. */

static int64_t rest_ns(const struct cache_entry *entry) {
    size_t count = entry->control.channel ? entry->control.channel->subchannel_list->count : 1;
    return (int64_t)((count + ENDPOINTS_PER_REST - 1) / ENDPOINTS_PER_REST) * REST_MS * MILLISECOND;
}

static void schedule_round(struct cache_entry *entry) {
    if (!entry->control.is_in_round && entry->control.next_queries.first)
        timer_start(&entry->control.next_round, entry->loop,
                    entry->control.paid_until_ns - BURST * rest_ns(entry));
}

/* The unknowns that a round takes on. No client has more than its share of the questions. */
struct selection {
    struct name_table unknowns;
    struct string questions;
    uintptr_t clients[MOST_PER_ROUND]; /* For each unknown, who brought it. */
};

/* False if some of its unknowns must wait for another round. */
static bool select_unknowns(struct cache_entry *entry, struct selection *selection,
                            struct schema_request *query) {
    size_t share = 0;
    for (size_t i = 0; i < selection->unknowns.count; i++)
        share += selection->clients[i] == query->client;
    enum unknown_kind kind;
    for (struct text list = query->subject, unknown; unknowns_next(&list, &unknown, &kind);) {
        if (name_table_find(&selection->unknowns, unknown))
            continue;
        if (share++ == UNKNOWNS_MOST || selection->unknowns.count == MOST_PER_ROUND ||
            !name_table_add(&selection->unknowns, unknown, query))
            return false;
        selection->clients[selection->unknowns.count - 1] = query->client;
        string_add(&entry->control.unknowns, unknown);
        if (kind != UNKNOWN_NUMBER)
            string_add(&selection->questions, unknown);
    }
    return true;
}

/* An endpoint that has come up may be of a new version. */
static void on_change(struct connectivity_watcher *watcher, struct subchannel *subchannel) {
    struct cache_entry *entry = CONTAINER_OF(watcher, struct cache_entry, control.watcher);
    if (subchannel && !subchannel->health.is_down)
        entry->upstream->disturbed_ns = loop_now(entry->loop);
}

/* False when memory runs out. */
static bool make_fetcher(struct cache_entry *entry) {
    if (!entry->control.channel)
        entry->control.channel = channel_pool_get(entry->control.channel_pool, entry->upstream);
    if (!entry->control.channel)
        return false;
    entry->control.fetcher =
        schema_fetcher_new(entry->control.channel, entry->control.builtin, &entry->control.owner);
    if (entry->control.fetcher)
        list_append(&entry->control.channel->watchers, &entry->control.watcher.link);
    return entry->control.fetcher != NULL;
}

static void on_round_done(struct schema_fetcher_owner *owner, const struct status *status);

static void start_round(struct timer *timer) {
    struct cache_entry *entry = CONTAINER_OF(timer, struct cache_entry, control.next_round);
    struct selection selection = {0};
    LIST_EACH (link, &entry->control.next_queries) {
        if (!schema_request_of(link)->lacking ||
            select_unknowns(entry, &selection, schema_request_of(link))) {
            link_remove(link);
            list_append(&entry->control.queries, link);
        }
    }
    name_table_fini(&selection.unknowns);
    entry->control.is_in_round = true;
    entry->control.asked_ns = loop_now(entry->loop);
    pthread_mutex_lock(&entry->shared.lock);
    entry->shared.rested_ns = 0;
    entry->shared.overdue_ns = entry->control.asked_ns + FETCHER_ROUND_MS * MILLISECOND;
    pthread_mutex_unlock(&entry->shared.lock);

    if (entry->control.fetcher || make_fetcher(entry)) {
        schema_fetcher_start_round(entry->control.fetcher, string_text(&selection.questions));
    } else {
        struct status failure = status_cannot_hold();
        on_round_done(&entry->control.owner, &failure);
        status_fini(&failure);
    }
    string_fini(&selection.questions);
}

/* Whether a refresh has no more use for a round. */
static bool is_settled(struct cache_entry *entry, const struct schema_request *query) {
    int64_t oldest_ns = loop_now(entry->loop) - UNKNOWN_S * SECOND;
    if (query->lacking != entry->shared.schema || query->made_ns < oldest_ns)
        return true;
    bool is_asked = query->subject.length > 0;
    enum unknown_kind kind;
    pthread_mutex_lock(&entry->shared.lock);
    for (struct text list = query->subject, unknown;
         is_asked && unknowns_next(&list, &unknown, &kind);) {
        const int64_t *asked_ns = cache_entry_find_asked(entry, unknown);
        is_asked = asked_ns && *asked_ns > oldest_ns;
    }
    pthread_mutex_unlock(&entry->shared.lock);
    return is_asked;
}

/* Whether a plain lookup has no more use for the round in progress. */
static bool is_served(const struct cache_entry *entry, const struct schema_request *query) {
    return !query->lacking && entry->shared.asked_ns == entry->control.asked_ns &&
           schema_would_do(entry->shared.schema, query->subject);
}

/* An inquiry may have crossed its answer in the mail. */
void cache_entry_on_request(struct task *mail) {
    struct schema_request *query = CONTAINER_OF(mail, struct schema_request, mail);
    struct cache_entry *entry = query->entry;
    bool has_unknowns = query->lacking && query->subject.length;
    if ((query->lacking && is_settled(entry, query)) ||
        (!has_unknowns && loop_now(entry->loop) < entry->shared.rested_ns) ||
        (entry->control.is_in_round && is_served(entry, query)))
        answer(query);
    else if (entry->control.is_in_round && !has_unknowns)
        list_append(&entry->control.queries, &mail->link);
    else
        list_append(&entry->control.next_queries, &mail->link);
    schedule_round(entry);
}

/* Results. */

void cache_entry_report_merges(const struct cache_entry *entry, const struct schema *schema,
                               const struct schema *previous) {
    const struct config *config = entry->control.config;
    for (size_t i = 0; config && i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.at[i];
        if (route->upstream != entry->control.index)
            continue;
        struct status now = route_check_fields(route, schema);
        struct status before = previous ? route_check_fields(route, previous) : (struct status){0};
        if (now.code != RPC_OK && before.code == RPC_OK)
            log_line("%s:%u: merge: %s", config->path, route->merge.item.line,
                     status_message(&now).data);
        status_fini(&now);
        status_fini(&before);
    }
}

static void report_problem(struct cache_entry *entry, const struct status *problem) {
    if (problem->code != RPC_OK &&
        !text_equals(status_message(problem), status_message(&entry->control.problem)))
        log_line("upstream %s describes some types that cannot be used: %s", entry->upstream->name,
                 status_message(problem).data);
    status_fini(&entry->control.problem);
    entry->control.problem = status_copy(problem);
}

static void answer_served_queries(struct cache_entry *entry) {
    LIST_EACH (link, &entry->control.queries)
        if (is_served(entry, schema_request_of(link)))
            answer(schema_request_of(link));
}

static void on_schema(struct schema_fetcher_owner *owner, struct schema *schema,
                      const struct status *problem) {
    struct cache_entry *entry = cache_entry_of(owner);
    struct schema *previous = entry->shared.schema;
    schema->source = &entry->source;
    pthread_mutex_lock(&entry->shared.lock);
    entry->shared.schema = schema;
    forget_asked(entry);
    pthread_mutex_unlock(&entry->shared.lock);
    report_problem(entry, problem);
    cache_entry_report_merges(entry, schema, previous);
    schema_release(previous);
    answer_served_queries(entry);
}

/* Takes `failure`. */
static void publish_result(struct cache_entry *entry, struct status failure) {
    status_fini(&entry->shared.failure);
    entry->shared.failure = failure;
    entry->shared.asked_ns = entry->control.asked_ns;
    entry->shared.renewal_ns = loop_after(entry->loop, RENEWAL_S * SECOND);
}

static void on_first_answers(struct schema_fetcher_owner *owner) {
    struct cache_entry *entry = cache_entry_of(owner);
    pthread_mutex_lock(&entry->shared.lock);
    publish_result(entry, (struct status){0});
    pthread_mutex_unlock(&entry->shared.lock);
    answer_served_queries(entry);
}

static struct status explain(const struct cache_entry *entry, const struct status *failure) {
    const char *name = entry->upstream->name;
    if (failure->code == RPC_OK || failure->code == RPC_UNAVAILABLE)
        return status_copy(failure);
    if (failure->code == RPC_RESOURCE_EXHAUSTED)
        return status_new(RPC_RESOURCE_EXHAUSTED, "the types of upstream %s are unknown: %s", name,
                          status_message(failure).data);
    if (failure->code == RPC_UNAUTHENTICATED || failure->code == RPC_PERMISSION_DENIED)
        return status_new(
            RPC_FAILED_PRECONDITION,
            "the types of upstream %s are unknown, because its reflection was refused "
            "(%s: %s). Give the upstream its key in `headers`, or `descriptors: FILE`",
            name, rpc_code_name(failure->code), status_message(failure).data);
    return status_new(
        failure->code == RPC_DEADLINE_EXCEEDED ? RPC_UNAVAILABLE : RPC_FAILED_PRECONDITION,
        "the types of upstream %s are unknown, because its reflection failed (%s: %s). Turn on "
        "server reflection there, or give the upstream `descriptors: FILE`, made with `protoc "
        "--include_imports -o FILE *.proto`",
        name, rpc_code_name(failure->code), status_message(failure).data);
}

static void on_round_done(struct schema_fetcher_owner *owner, const struct status *status) {
    struct cache_entry *entry = cache_entry_of(owner);
    struct status explained = explain(entry, status);
    int64_t now_ns = loop_now(entry->loop);
    entry->control.is_in_round = false;
    if (entry->control.paid_until_ns < now_ns)
        entry->control.paid_until_ns = now_ns;
    entry->control.paid_until_ns += rest_ns(entry);

    pthread_mutex_lock(&entry->shared.lock);
    publish_result(entry, explained);
    entry->shared.overdue_ns = 0;
    entry->shared.rested_ns = now_ns + rest_ns(entry);
    enum unknown_kind kind;
    for (struct text list = string_text(&entry->control.unknowns), unknown;
         unknowns_next(&list, &unknown, &kind);)
        note_asked(entry, unknown);
    pthread_mutex_unlock(&entry->shared.lock);

    string_fini(&entry->control.unknowns);
    LIST_EACH (link, &entry->control.queries)
        answer(schema_request_of(link));
    LIST_EACH (link, &entry->control.next_queries)
        if (is_settled(entry, schema_request_of(link)))
            answer(schema_request_of(link));
    schedule_round(entry);
}

/* The entry. */

struct cache_entry *cache_entry_new(struct channel_pool *channel_pool, struct upstream *upstream,
                                    struct schema *builtin, struct schema_source source) {
    struct cache_entry *entry = malloc(sizeof *entry);
    if (!entry)
        return NULL;
    *entry = (struct cache_entry){.loop = channel_pool->loop,
                                  .upstream = upstream_retain(upstream),
                                  .source = source,
                                  .control = {.channel_pool = channel_pool,
                                              .builtin = schema_retain(builtin),
                                              .owner = {on_schema, on_first_answers, on_round_done},
                                              .watcher.on_change = on_change,
                                              .next_round.on_due = start_round}};
    pthread_mutex_init(&entry->shared.lock, NULL);
    return entry;
}

/* No catalog has the entry any more, so nobody waits for them. */
static void free_queries(struct list *queries) {
    for (struct link *link; (link = list_shift(queries));)
        free(schema_request_of(link));
}

void cache_entry_release(struct cache_entry *entry) {
    if (--entry->control.references)
        return;
    timer_stop(&entry->control.next_round);
    free_queries(&entry->control.queries);
    free_queries(&entry->control.next_queries);
    schema_fetcher_free(entry->control.fetcher);
    link_remove(&entry->control.watcher.link);
    channel_release(entry->control.channel);
    string_fini(&entry->control.unknowns);
    status_fini(&entry->control.problem);
    schema_release(entry->control.builtin);
    schema_release(entry->shared.schema);
    status_fini(&entry->shared.failure);
    forget_asked(entry);
    pthread_mutex_destroy(&entry->shared.lock);
    upstream_release(entry->upstream);
    free(entry);
}
