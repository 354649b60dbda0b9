/* The catalog from inside: what is known of one upstream. entry.c runs on the control thread, and
 * lookup.c on the reactors. The catalogs of successive plans share an entry. */
#pragma once

#include "gateway/config/config.h"
#include "gateway/schemas/schema_fetcher.h"
#include "rpc/base/arena.h"
#include "rpc/protobuf/schema_refresh.h"

#include <pthread.h>

enum {
    /* A schema in use is renewed this often, for a redeployment that broke no connection of ours.
     */
    RENEWAL_S = 30,
    /* The longest wait for an unknown, and how long the result of asking about one stands. */
    UNKNOWN_S = 5,
};

struct cache_entry {
    struct loop *loop;
    struct upstream *upstream; /* A reference. */
    struct schema_source source;

    struct {
        size_t references; /* Of catalogs. */
        struct channel_pool *channel_pool;
        struct schema *builtin;      /* A reference, since what is learned draws on it. */
        const struct config *config; /* The one in force; or NULL. */
        size_t index;                /* In that. */
        struct channel *channel;     /* These two are made when first needed. */
        struct schema_fetcher *fetcher;
        struct schema_fetcher_owner owner;
        struct connectivity_watcher watcher;
        struct status problem; /* The latest to have been logged. */

        bool is_in_round;
        int64_t asked_ns;
        struct string unknowns;   /* Those that the round is to settle, as in struct unknowns. */
        struct list queries;      /* Those that the round answers. */
        struct list next_queries; /* Those that need another round. */
        struct timer next_round;
        int64_t paid_until_ns; /* When the rounds so far will have had all their rest. */
    } control;                 /* The control thread only. */

    struct {
        pthread_mutex_t lock;
        struct schema *schema;
        struct status failure; /* Of the latest attempt. */
        int64_t asked_ns, rested_ns, renewal_ns;
        int64_t overdue_ns; /* When the attempt in progress stops being worth the wait; or zero. */
        /* For each unknown that has been asked about since the schema last changed, an int64_t
         * with the time. */
        struct name_table asked;
        struct arena asked_storage;
    } shared; /* Any thread, holding `lock`. Only the control thread writes the first two. */
};

/* Mailed to the control thread, and back once it has asked. */
struct schema_request {
    struct task mail;
    struct cache_entry *entry;
    struct loop *home;
    void (*on_reply)(struct task *task); /* Runs on `home`, and frees the request. */
    struct schema_lookup *lookup;        /* The home loop only. NULL if nobody waits any more. */

    /* For a refresh: the schema that lacks something. It is only for comparing. Otherwise NULL. */
    const struct schema *lacking;
    uintptr_t client;
    int64_t made_ns;
    struct text subject; /* In `storage`. A refresh's list of unknowns; or a path, or absent. */
    char storage[];
};

static inline bool schema_would_do(const struct schema *schema, struct text path) {
    return schema && (!path.data || proto_pool_method(schema->pool, path));
}

/* entry.c. An entry starts with no references. NULL when memory runs out. */
struct cache_entry *cache_entry_new(struct channel_pool *channel_pool, struct upstream *upstream,
                                    struct schema *builtin, struct schema_source source);
void cache_entry_release(struct cache_entry *entry);
/* Logs each route's merge that fits `previous`, which may be NULL, and not `schema`. */
void cache_entry_report_merges(const struct cache_entry *entry, const struct schema *schema,
                               const struct schema *previous);
void cache_entry_on_request(struct task *mail);

/* Holding the lock: when the upstream was asked about that unknown, if it has been since it was
 * last disturbed. Otherwise NULL. */
int64_t *cache_entry_find_asked(const struct cache_entry *entry, struct text unknown);
