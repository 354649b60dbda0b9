#include "rpc/upstream/upstream.h"

#include "rpc/upstream/balancer.h"

#include <stdlib.h>

/* Lineups. */

void lineup_release(struct lineup *lineup) {
    if (!lineup || --lineup->references)
        return;
    for (size_t i = 0; i < lineup->count; i++)
        endpoint_release(lineup_at(lineup, i));
    roster_release(lineup->roster);
    free(lineup);
}

struct endpoint *lineup_find(const struct lineup *lineup, struct text name) {
    for (size_t i = 0; i < lineup->count; i++)
        if (text_equals(name, text_of(lineup_at(lineup, i)->backend->name)))
            return lineup_at(lineup, i);
    return NULL;
}

/* False when memory runs out. */
static bool index_by_backend(const struct lineup *lineup, struct name_table *out) {
    for (size_t i = 0; lineup && i < lineup->count; i++) {
        struct endpoint *endpoint = lineup_at(lineup, i);
        if (!name_table_add(out, NAME_OF_POINTER(endpoint->backend), endpoint))
            return false;
    }
    return true;
}

static struct endpoint *endpoint_for(struct upstream *upstream, const struct name_table *present,
                                     struct backend *backend) {
    struct endpoint *endpoint = name_table_find(present, NAME_OF_POINTER(backend));
    if (endpoint)
        return endpoint_retain(endpoint);
    if ((endpoint = endpoint_new(upstream->loop, backend, upstream)))
        list_append(&upstream->endpoints, &endpoint->link);
    return endpoint;
}

/* Takes `roster`. A backend that is in the present lineup keeps its endpoint. */
static struct lineup *lineup_new(struct upstream *upstream, struct roster *roster) {
    struct lineup *lineup = malloc(sizeof *lineup + roster->count * sizeof *lineup->entries);
    if (!lineup) {
        roster_release(roster);
        return NULL;
    }
    *lineup = (struct lineup){.references = 1, .roster = roster};
    struct name_table present = {0};
    bool is_indexed = index_by_backend(upstream->lineup, &present);
    while (is_indexed && lineup->count < roster->count) {
        struct backend *backend = roster->seats[lineup->count].backend;
        struct endpoint *endpoint = endpoint_for(upstream, &present, backend);
        if (!endpoint)
            break;
        lineup->entries[lineup->count++] =
            (struct lineup_entry){endpoint, balancer_hash_name(backend->name)};
    }
    name_table_fini(&present);
    if (lineup->count == roster->count)
        return lineup;
    lineup_release(lineup);
    return NULL;
}

/* `next` may be NULL. */
static void replace_lineup(struct upstream *upstream, struct lineup *next) {
    CHECK(!next || next->count);
    struct lineup *previous = upstream->lineup;
    for (size_t i = 0; previous && i < previous->count; i++)
        lineup_at(previous, i)->is_removed = true;
    for (size_t i = 0; next && i < next->count; i++) {
        lineup_at(next, i)->is_removed = false;
        lineup_at(next, i)->index = i;
    }
    upstream->lineup = next;
    outlier_forget_witnesses(upstream);
    upstream->cursor = next ? upstream->cursor % next->count : 0;
    upstream_tell_watches(upstream, NULL);
    lineup_release(previous);
}

/* False if memory runs out. The lineup then stays as it is until the next refresh. */
static bool follow_roster(struct upstream *upstream) {
    struct roster *roster = cluster_roster(upstream->cluster);
    if (upstream->lineup && upstream->lineup->roster == roster) {
        roster_release(roster);
        return true;
    }
    struct lineup *lineup = lineup_new(upstream, roster);
    if (lineup)
        replace_lineup(upstream, lineup);
    return lineup != NULL;
}

/* Upstreams. */

void upstream_tell_watches(struct upstream *upstream, struct endpoint *endpoint) {
    for (unsigned rank = 0; rank < WATCH_RANKS; rank++) {
        LIST_EACH (link, &upstream->watches) {
            struct watch *watch = CONTAINER_OF(link, struct watch, link);
            if (watch->rank == rank)
                watch->on_news(watch, endpoint);
        }
    }
}

static void free_if_over(struct upstream *upstream) {
    if (upstream->references || upstream->endpoints.first)
        return;
    link_remove(&upstream->link);
    name_table_remove(&upstream->fleet->upstreams_by_cluster, NAME_OF_POINTER(upstream->cluster));
    cluster_release(upstream->cluster);
    free(upstream);
}

void upstream_forget(struct upstream *upstream, struct endpoint *endpoint) {
    link_remove(&endpoint->link);
    free_if_over(upstream);
}

void upstream_release(struct upstream *upstream) {
    if (!upstream || --upstream->references)
        return;
    CHECK(!upstream->watches.first);
    replace_lineup(upstream, NULL);
    free_if_over(upstream);
}

/* Fleets. */

static struct upstream *upstream_of(struct link *link) {
    return CONTAINER_OF(link, struct upstream, link);
}

static struct upstream *find_upstream(struct fleet *fleet, struct cluster *cluster) {
    struct name_table *table = &fleet->upstreams_by_cluster;
    struct upstream *upstream = name_table_find(table, NAME_OF_POINTER(cluster));
    if (upstream || !(upstream = malloc(sizeof *upstream)))
        return upstream;
    *upstream = (struct upstream){.cluster = cluster, .loop = fleet->loop, .fleet = fleet};
    if (!name_table_add(table, NAME_OF_POINTER(upstream->cluster), upstream)) {
        free(upstream);
        return NULL;
    }
    cluster_retain(cluster);
    list_append(&fleet->upstreams, &upstream->link);
    return upstream;
}

struct upstream *fleet_upstream(struct fleet *fleet, struct cluster *cluster) {
    struct upstream *upstream = find_upstream(fleet, cluster);
    if (!upstream)
        return NULL;
    upstream->references++;
    follow_roster(upstream);
    if (upstream->lineup)
        return upstream;
    upstream_release(upstream);
    return NULL;
}

static void visit_endpoints(struct upstream *upstream, void (*visit)(struct endpoint *endpoint)) {
    LIST_EACH (link, &upstream->endpoints)
        visit(CONTAINER_OF(link, struct endpoint, link));
}

bool fleet_refresh(struct fleet *fleet) {
    bool is_whole = true;
    LIST_EACH (link, &fleet->upstreams) {
        if (upstream_of(link)->references)
            is_whole &= follow_roster(upstream_of(link));
        visit_endpoints(upstream_of(link), endpoint_refresh);
    }
    return is_whole;
}

void fleet_close(struct fleet *fleet) {
    LIST_EACH (link, &fleet->upstreams)
        visit_endpoints(upstream_of(link), endpoint_close);
}
