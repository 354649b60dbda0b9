#include "gateway/catalog.h"
#include "rpc/base/name_table.h"

#include "rpc/base/budget.h"
#include "rpc/base/log.h"
#include "rpc/reflection/survey.h"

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

/* One upstream's entry. The catalogs of successive plans share it. */
struct source {
    struct loop *loop;
    struct cluster *cluster; /* A reference. */

    struct {
        size_t references; /* Of catalogs, and of the survey. */
        struct fleet *fleet;
        struct schema *builtin;        /* A reference, since what is learned draws on it. */
        const struct catalog *catalog; /* The one in force; or NULL. */
        size_t index;                  /* In that. */
        struct upstream *upstream;     /* Found when first needed. */
        struct survey *survey;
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
    struct name_table sources_by_cluster;
    const struct config *config;
    struct source *sources[];
};

/* Mailed to the control thread, and back once it has asked. Only then is it freed. */
struct inquiry {
    struct task mail;
    struct source *source;
    struct loop *home;
    struct lookup *lookup; /* The home loop only. NULL if nobody waits any more. */
};

/* On a reactor. */

static void copy_result(struct source *source, struct lookup *lookup) {
    const struct status *failure = &source->shared.failure;
    lookup->schema = schema_retain(source->shared.schema);
    if (!lookup->schema && failure->code != RPC_OK)
        lookup->failure = status_new(failure->code, "%s", status_message(failure).data);
    else if (!lookup->schema)
        lookup->failure = status_new(RPC_UNAVAILABLE, "upstream %s has not answered reflection",
                                     source->cluster->name);
}

static void finish_lookup(struct lookup *lookup, struct source *source) {
    lookup_cancel(lookup);
    pthread_mutex_lock(&source->shared.lock);
    copy_result(source, lookup);
    pthread_mutex_unlock(&source->shared.lock);
    lookup->on_found(lookup);
}

static void on_inquiry_home(struct task *task) {
    struct inquiry *inquiry = CONTAINER_OF(task, struct inquiry, mail);
    if (inquiry->lookup)
        finish_lookup(inquiry->lookup, inquiry->source);
    free(inquiry);
}

static void on_patience_over(struct timer *timer) {
    struct lookup *lookup = CONTAINER_OF(timer, struct lookup, patience);
    finish_lookup(lookup, lookup->inquiry->source);
}

static void on_inquiry(struct task *task);

static struct inquiry *inquire(struct source *source, struct loop *home, struct lookup *lookup) {
    struct inquiry *inquiry = malloc(sizeof *inquiry);
    if (!inquiry)
        return NULL;
    *inquiry = (struct inquiry){{.run = on_inquiry}, source, home, lookup};
    loop_post(source->loop, &inquiry->mail);
    return inquiry;
}

static bool would_do(const struct schema *schema, struct text path) {
    return schema && (!path.data || proto_pool_method(schema->pool, path));
}

/* A redeployed backend breaks its connections, so a schema from before that is in doubt. */
static bool is_current(struct source *source, struct text path, int64_t now_ns) {
    bool is_trusted = source->shared.failure.code == RPC_OK &&
                      source->shared.asked_ns > atomic_load(&source->cluster->disturbed_ns);
    bool is_overdue = source->shared.overdue_ns && now_ns > source->shared.overdue_ns;
    return now_ns < source->shared.rested_ns ||
           ((is_trusted || is_overdue) && would_do(source->shared.schema, path));
}

bool lookup_start(struct lookup *lookup, struct catalog *catalog, struct loop *loop,
                  size_t upstream, struct text path, int64_t patience_ns, int64_t deadline_ns) {
    const struct config *config = catalog->config;
    lookup->schema = schema_retain(
        upstream == LOCAL_UPSTREAM ? config->builtin : config->upstreams.at[upstream].schema);
    if (lookup->schema)
        return true;

    struct source *source = catalog->sources[upstream];
    int64_t now_ns = loop_now(loop);
    pthread_mutex_lock(&source->shared.lock);
    bool is_found = is_current(source, path, now_ns), has_fallback = source->shared.schema;
    bool is_due = is_found && has_fallback && now_ns > source->shared.renewal_ns;
    if (is_due)
        source->shared.renewal_ns = now_ns + RENEWAL_S * SECOND;
    if (is_found)
        copy_result(source, lookup);
    int64_t spare_ns = (deadline_ns - now_ns) / 100 * FALLBACK_PERCENT;
    if (!is_found && patience_ns > spare_ns && would_do(source->shared.schema, path))
        patience_ns = spare_ns;
    pthread_mutex_unlock(&source->shared.lock);
    if (is_due)
        inquire(source, loop, NULL);
    if (is_found)
        return true;

    lookup->inquiry = inquire(source, loop, lookup);
    if (!lookup->inquiry) {
        lookup->failure = status_cannot_hold();
        return true;
    }
    if (has_fallback && patience_ns > FALLBACK_MS * MILLISECOND)
        patience_ns = FALLBACK_MS * MILLISECOND;
    lookup->patience.on_due = on_patience_over;
    timer_start(&lookup->patience, loop, loop_after(loop, patience_ns));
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

static void source_release(struct source *source) {
    if (--source->control.references)
        return;
    upstream_release(source->control.upstream);
    schema_release(source->control.builtin);
    schema_release(source->shared.schema);
    status_fini(&source->shared.failure);
    pthread_mutex_destroy(&source->shared.lock);
    cluster_release(source->cluster);
    free(source);
}

/* Once for each mistake, not at every renewal. */
static void report_misfit_merges(const struct source *source, const struct schema *schema,
                                 const struct schema *previous) {
    if (!source->control.catalog)
        return;
    const struct config *config = source->control.catalog->config;
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.at[i];
        if (route->upstream != source->control.index)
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

static struct status explain(const struct source *source, const struct status *failure) {
    const char *name = source->cluster->name;
    if (failure->code == RPC_UNAVAILABLE)
        return status_new(RPC_UNAVAILABLE, "%s", status_message(failure).data);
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

static void answer_inquiries(struct source *source) {
    for (struct link *link; (link = list_shift(&source->control.inquiries));) {
        struct inquiry *inquiry = CONTAINER_OF(link, struct inquiry, mail.link);
        inquiry->mail.run = on_inquiry_home;
        loop_post(inquiry->home, &inquiry->mail);
    }
}

static void on_learned(void *argument, struct schema *schema, struct status failure) {
    struct source *source = argument;
    struct status explained = schema ? (struct status){0} : explain(source, &failure);
    int64_t now_ns = loop_now(source->loop);
    status_fini(&failure);
    source->control.survey = NULL;

    pthread_mutex_lock(&source->shared.lock);
    struct schema *previous = source->shared.schema;
    if (schema)
        source->shared.schema = schema;
    status_fini(&source->shared.failure);
    source->shared.failure = explained;
    source->shared.asked_ns = source->control.asked_ns;
    source->shared.overdue_ns = 0;
    source->shared.rested_ns = now_ns + REST_MS * MILLISECOND;
    source->shared.renewal_ns = now_ns + RENEWAL_S * SECOND;
    pthread_mutex_unlock(&source->shared.lock);

    if (schema) {
        report_misfit_merges(source, schema, previous);
        schema_release(previous);
    }
    answer_inquiries(source);
    source_release(source);
}

static void on_inquiry(struct task *task) {
    struct source *source = CONTAINER_OF(task, struct inquiry, mail)->source;
    list_append(&source->control.inquiries, &task->link);
    if (source->control.survey)
        return;
    /* It crossed the answer in the mail. No lock is needed: only this thread writes the field. */
    if (loop_now(source->loop) < source->shared.rested_ns) {
        answer_inquiries(source);
        return;
    }
    if (!source->control.upstream)
        source->control.upstream = fleet_upstream(source->control.fleet, source->cluster);
    source->control.references++;
    source->control.asked_ns = loop_now(source->loop);
    pthread_mutex_lock(&source->shared.lock);
    source->shared.overdue_ns = source->control.asked_ns + FALLBACK_MS * MILLISECOND;
    pthread_mutex_unlock(&source->shared.lock);
    if (source->control.upstream)
        source->control.survey = survey_start(source->control.upstream,
                                              source->control.builtin->pool, on_learned, source);
    if (!source->control.survey)
        on_learned(source, NULL, status_new(RPC_UNAVAILABLE, BUDGET_SPENT));
}

static struct source *find_source(const struct catalog *catalog, const struct cluster *cluster) {
    return catalog ? name_table_find(&catalog->sources_by_cluster, NAME_OF_POINTER(cluster)) : NULL;
}

static struct source *source_new(struct fleet *fleet, struct cluster *cluster,
                                 struct schema *builtin) {
    struct source *source = malloc(sizeof *source);
    if (!source)
        return NULL;
    *source = (struct source){.loop = fleet->loop,
                              .cluster = cluster_retain(cluster),
                              .control = {.fleet = fleet, .builtin = schema_retain(builtin)}};
    pthread_mutex_init(&source->shared.lock, NULL);
    return source;
}

struct catalog *catalog_new(struct fleet *fleet, const struct config *config,
                            struct cluster *const *clusters, const struct catalog *previous) {
    struct catalog *catalog = calloc(1, sizeof *catalog + config->upstreams.count * sizeof(void *));
    if (!catalog)
        return NULL;
    catalog->config = config;
    for (size_t i = 0; i < config->upstreams.count; i++) {
        struct source *source = find_source(previous, clusters[i]);
        if (!source)
            source = source_new(fleet, clusters[i], config->builtin);
        if (source)
            source->control.references++;
        catalog->sources[i] = source;
        if (!source || !name_table_add(&catalog->sources_by_cluster,
                                       NAME_OF_POINTER(source->cluster), source)) {
            catalog_free(catalog);
            return NULL;
        }
    }
    return catalog;
}

void catalog_take_over(struct catalog *catalog) {
    for (size_t i = 0; i < catalog->config->upstreams.count; i++) {
        struct source *source = catalog->sources[i];
        source->control.catalog = catalog;
        source->control.index = i;
        if (source->shared.schema && !catalog->config->upstreams.at[i].schema)
            report_misfit_merges(source, source->shared.schema, NULL);
    }
}

void catalog_free(struct catalog *catalog) {
    for (size_t i = 0; catalog && i < catalog->config->upstreams.count && catalog->sources[i];
         i++) {
        struct source *source = catalog->sources[i];
        if (source->control.catalog == catalog)
            source->control.catalog = NULL;
        if (source->control.survey && source->control.references == 2) /* Nobody else wants it. */
            survey_cancel(source->control.survey);
        source_release(source);
    }
    if (catalog)
        name_table_fini(&catalog->sources_by_cluster);
    free(catalog);
}
