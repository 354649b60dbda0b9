#include "gateway/catalog.h"
#include "rpc/base/name_table.h"

#include "rpc/base/budget.h"
#include "rpc/base/log.h"
#include "rpc/reflection/race.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    /* The result of asking stands for this long, whatever it was: the bound on how often we ask. */
    REST_MS = 250,
    /* A schema in use is renewed this often, for a redeployment that broke no connection of ours.
     */
    RENEWAL_S = 30,
    /* With an old schema to fall back on, a call waits no longer than this for a new one. */
    FALLBACK_MS = 1000,
    FALLBACK_PERCENT = 25, /* Nor for more than this much of the time that it has left. */
};

/* What is known of one upstream. The catalogs of successive plans share it. */
struct entry {
    struct loop *loop;
    struct cluster *cluster; /* A reference. */

    struct {
        size_t references; /* Of catalogs, and of the learners' race. */
        struct fleet *fleet;
        struct schema *builtin;        /* A reference, since what is learned draws on it. */
        const struct catalog *catalog; /* The one in force; or NULL. */
        size_t index;                  /* In that. */
        struct upstream *upstream;     /* Found when first needed. */
        struct learner_race *race;
        int64_t asked_ns;
        struct list inquiries;
    } control; /* The control thread only. */

    struct {
        pthread_mutex_t lock;
        struct schema *schema;
        struct status failure; /* Of the latest attempt. */
        int64_t asked_ns, rested_ns, renewal_ns;
        int64_t overdue_ns; /* When the attempt in progress stops being worth the wait; or zero. */
    } shared;               /* Any thread, holding `lock`. */
};

struct catalog {
    struct name_table entries_by_cluster;
    const struct config *config;
    struct entry *entries[];
};

/* Mailed to the control thread, and back once it has asked. Only then is it freed. */
struct inquiry {
    struct task mail;
    struct entry *entry;
    struct loop *home;
    struct lookup *lookup; /* The home loop only. NULL if nobody waits any more. */
};

/* On a reactor. */

static void copy_result(struct entry *entry, struct lookup *lookup) {
    const struct status *failure = &entry->shared.failure;
    lookup->schema = schema_retain(entry->shared.schema);
    if (!lookup->schema && failure->code != RPC_OK)
        lookup->failure = status_copy(failure);
    else if (!lookup->schema)
        lookup->failure = status_new(RPC_UNAVAILABLE, "upstream %s has not answered reflection",
                                     entry->cluster->name);
}

static void finish_lookup(struct lookup *lookup, struct entry *entry) {
    lookup_cancel(lookup);
    pthread_mutex_lock(&entry->shared.lock);
    copy_result(entry, lookup);
    pthread_mutex_unlock(&entry->shared.lock);
    lookup->on_found(lookup);
}

static void on_inquiry_home(struct task *task) {
    struct inquiry *inquiry = CONTAINER_OF(task, struct inquiry, mail);
    if (inquiry->lookup)
        finish_lookup(inquiry->lookup, inquiry->entry);
    free(inquiry);
}

static void on_patience_over(struct timer *timer) {
    struct lookup *lookup = CONTAINER_OF(timer, struct lookup, patience);
    finish_lookup(lookup, lookup->inquiry->entry);
}

static void on_inquiry(struct task *task);

static struct inquiry *inquire(struct entry *entry, struct loop *home, struct lookup *lookup) {
    struct inquiry *inquiry = malloc(sizeof *inquiry);
    if (!inquiry)
        return NULL;
    *inquiry = (struct inquiry){{.run = on_inquiry}, entry, home, lookup};
    loop_post(entry->loop, &inquiry->mail);
    return inquiry;
}

static bool would_do(const struct schema *schema, struct text path) {
    return schema && (!path.data || proto_pool_method(schema->pool, path));
}

/* A redeployed backend breaks its connections, so a schema from before that is in doubt. */
static bool is_current(struct entry *entry, struct text path, int64_t now_ns) {
    bool is_trusted = entry->shared.failure.code == RPC_OK &&
                      entry->shared.asked_ns > atomic_load(&entry->cluster->disturbed_ns);
    bool is_overdue = entry->shared.overdue_ns && now_ns > entry->shared.overdue_ns;
    return now_ns < entry->shared.rested_ns ||
           ((is_trusted || is_overdue) && would_do(entry->shared.schema, path));
}

bool lookup_start(struct lookup *lookup, struct catalog *catalog, struct loop *loop,
                  size_t upstream, struct text path, int64_t patience_ns, int64_t deadline_ns) {
    const struct config *config = catalog->config;
    lookup->schema = schema_retain(
        upstream == LOCAL_UPSTREAM ? config->builtin : config->upstreams.at[upstream].schema);
    if (lookup->schema)
        return true;

    struct entry *entry = catalog->entries[upstream];
    int64_t now_ns = loop_now(loop);
    pthread_mutex_lock(&entry->shared.lock);
    bool is_found = is_current(entry, path, now_ns), has_fallback = entry->shared.schema;
    bool is_due = is_found && has_fallback && now_ns > entry->shared.renewal_ns;
    if (is_due)
        entry->shared.renewal_ns = now_ns + RENEWAL_S * SECOND;
    if (is_found)
        copy_result(entry, lookup);
    int64_t spare_ns = (deadline_ns - now_ns) / 100 * FALLBACK_PERCENT;
    if (!is_found && patience_ns > spare_ns && would_do(entry->shared.schema, path))
        patience_ns = spare_ns;
    pthread_mutex_unlock(&entry->shared.lock);
    if (is_due)
        inquire(entry, loop, NULL);
    if (is_found)
        return true;

    lookup->inquiry = inquire(entry, loop, lookup);
    if (!lookup->inquiry) {
        lookup->failure = status_cannot_hold();
        return true;
    }
    if (has_fallback && patience_ns > FALLBACK_MS * MILLISECOND)
        patience_ns = FALLBACK_MS * MILLISECOND;
    lookup->patience.on_due = on_patience_over;
    timer_start_in(&lookup->patience, loop, patience_ns);
    return false;
}

void lookup_cancel(struct lookup *lookup) {
    if (lookup->inquiry)
        lookup->inquiry->lookup = NULL;
    lookup->inquiry = NULL;
    timer_stop(&lookup->patience);
}

void lookup_fini(struct lookup *lookup) {
    lookup_cancel(lookup);
    schema_release(lookup->schema);
    lookup->schema = NULL;
    status_fini(&lookup->failure);
}

/* On the control thread. */

static void entry_release(struct entry *entry) {
    if (--entry->control.references)
        return;
    upstream_release(entry->control.upstream);
    schema_release(entry->control.builtin);
    schema_release(entry->shared.schema);
    status_fini(&entry->shared.failure);
    pthread_mutex_destroy(&entry->shared.lock);
    cluster_release(entry->cluster);
    free(entry);
}

/* Once for each mistake, not at every renewal. */
static void report_misfit_merges(const struct entry *entry, const struct schema *schema,
                                 const struct schema *previous) {
    if (!entry->control.catalog)
        return;
    const struct config *config = entry->control.catalog->config;
    for (size_t i = 0; i < config->routes.count; i++) {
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

static struct status explain(const struct entry *entry, const struct status *failure) {
    const char *name = entry->cluster->name;
    if (failure->code == RPC_UNAVAILABLE)
        return status_copy(failure);
    if (failure->code == RPC_RESOURCE_EXHAUSTED)
        return status_new(RPC_RESOURCE_EXHAUSTED, "the types of upstream %s are unknown: %s", name,
                          status_message(failure).data);
    return status_new(
        failure->code == RPC_DEADLINE_EXCEEDED ? RPC_UNAVAILABLE : RPC_FAILED_PRECONDITION,
        "the types of upstream %s are unknown, because its reflection failed (%s: %s). Turn on "
        "server reflection there, or give the upstream `descriptors: FILE`, made with `protoc "
        "--include_imports -o FILE *.proto`",
        name, rpc_code_name(failure->code), status_message(failure).data);
}

static void answer_inquiries(struct entry *entry) {
    for (struct link *link; (link = list_shift(&entry->control.inquiries));) {
        struct inquiry *inquiry = CONTAINER_OF(link, struct inquiry, mail.link);
        inquiry->mail.run = on_inquiry_home;
        loop_post(inquiry->home, &inquiry->mail);
    }
}

static void on_learned(void *argument, struct schema *schema, struct status failure) {
    struct entry *entry = argument;
    struct status explained = schema ? (struct status){0} : explain(entry, &failure);
    int64_t now_ns = loop_now(entry->loop);
    status_fini(&failure);
    entry->control.race = NULL;

    pthread_mutex_lock(&entry->shared.lock);
    struct schema *previous = entry->shared.schema;
    if (schema)
        entry->shared.schema = schema;
    status_fini(&entry->shared.failure);
    entry->shared.failure = explained;
    entry->shared.asked_ns = entry->control.asked_ns;
    entry->shared.overdue_ns = 0;
    entry->shared.rested_ns = now_ns + REST_MS * MILLISECOND;
    entry->shared.renewal_ns = now_ns + RENEWAL_S * SECOND;
    pthread_mutex_unlock(&entry->shared.lock);

    if (schema) {
        report_misfit_merges(entry, schema, previous);
        schema_release(previous);
    }
    answer_inquiries(entry);
    entry_release(entry);
}

static void on_inquiry(struct task *task) {
    struct entry *entry = CONTAINER_OF(task, struct inquiry, mail)->entry;
    list_append(&entry->control.inquiries, &task->link);
    if (entry->control.race)
        return;
    /* It crossed the answer in the mail. No lock is needed: only this thread writes the field. */
    if (loop_now(entry->loop) < entry->shared.rested_ns) {
        answer_inquiries(entry);
        return;
    }
    if (!entry->control.upstream)
        entry->control.upstream = fleet_upstream(entry->control.fleet, entry->cluster);
    entry->control.references++;
    entry->control.asked_ns = loop_now(entry->loop);
    pthread_mutex_lock(&entry->shared.lock);
    entry->shared.overdue_ns = entry->control.asked_ns + FALLBACK_MS * MILLISECOND;
    pthread_mutex_unlock(&entry->shared.lock);
    if (entry->control.upstream)
        entry->control.race = learner_race_start(entry->control.upstream,
                                                 entry->control.builtin->pool, on_learned, entry);
    if (!entry->control.race)
        on_learned(entry, NULL, status_new(RPC_UNAVAILABLE, BUDGET_SPENT));
}

static struct entry *find_entry(const struct catalog *catalog, const struct cluster *cluster) {
    return catalog ? name_table_find(&catalog->entries_by_cluster, NAME_OF_POINTER(cluster)) : NULL;
}

static struct entry *entry_new(struct fleet *fleet, struct cluster *cluster,
                               struct schema *builtin) {
    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        return NULL;
    *entry = (struct entry){.loop = fleet->loop,
                            .cluster = cluster_retain(cluster),
                            .control = {.fleet = fleet, .builtin = schema_retain(builtin)}};
    pthread_mutex_init(&entry->shared.lock, NULL);
    return entry;
}

struct catalog *catalog_new(struct fleet *fleet, const struct config *config,
                            struct cluster *const *clusters, const struct catalog *previous) {
    struct catalog *catalog = calloc(1, sizeof *catalog + config->upstreams.count * sizeof(void *));
    if (!catalog)
        return NULL;
    catalog->config = config;
    for (size_t i = 0; i < config->upstreams.count; i++) {
        struct entry *entry = find_entry(previous, clusters[i]);
        if (!entry)
            entry = entry_new(fleet, clusters[i], config->builtin);
        if (entry)
            entry->control.references++;
        catalog->entries[i] = entry;
        if (!entry ||
            !name_table_add(&catalog->entries_by_cluster, NAME_OF_POINTER(entry->cluster), entry)) {
            catalog_free(catalog);
            return NULL;
        }
    }
    return catalog;
}

void catalog_take_over(struct catalog *catalog) {
    for (size_t i = 0; i < catalog->config->upstreams.count; i++) {
        struct entry *entry = catalog->entries[i];
        entry->control.catalog = catalog;
        entry->control.index = i;
        if (entry->shared.schema && !catalog->config->upstreams.at[i].schema)
            report_misfit_merges(entry, entry->shared.schema, NULL);
    }
}

void catalog_free(struct catalog *catalog) {
    for (size_t i = 0; catalog && i < catalog->config->upstreams.count && catalog->entries[i];
         i++) {
        struct entry *entry = catalog->entries[i];
        if (entry->control.catalog == catalog)
            entry->control.catalog = NULL;
        if (entry->control.race && entry->control.references == 2) /* Nobody else wants it. */
            learner_race_cancel(entry->control.race);
        entry_release(entry);
    }
    if (catalog)
        name_table_fini(&catalog->entries_by_cluster);
    free(catalog);
}
