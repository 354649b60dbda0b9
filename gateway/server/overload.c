#include "gateway/server/overload.h"

#include <stdlib.h>

/* One reactor's part in a round. */
struct participant {
    struct overload *overload;
    struct loop *loop;
    struct list *connections;
    struct task scoring, eviction, ending;
    uint64_t top_score; /* Other reactors read it after `unscored_count` has reached zero. */
    size_t freed;
};

static uint64_t score_of(const struct overload *overload, struct link *link) {
    struct connection *connection = CONTAINER_OF(link, struct connection, link);
    return connection->socket.state == SOCKET_CLOSED ? 0 : overload->score(connection);
}

/* True if `score` is close enough to the top score to be evicted in the same round. */
static bool is_near_top(uint64_t score, uint64_t top_score) {
    return score && score >= top_score - top_score / 8;
}

static void end_round(struct task *task) {
    struct participant *self = CONTAINER_OF(task, struct participant, ending);
    struct overload *overload = self->overload;
    atomic_store(&overload->is_running, false);
    if (!atomic_load(&overload->is_closed))
        overload->on_round_over(overload, self->top_score, self->freed);
}

static void evict_top_clients(struct task *task) {
    struct participant *self = CONTAINER_OF(task, struct participant, eviction);
    struct overload *overload = self->overload;
    if (atomic_load(&overload->is_closed))
        return;
    size_t needed = overload->needed(overload);
    self->freed = 0;
    for (struct link *link = self->connections->first; link && self->freed < needed;
         link = link->next)
        if (is_near_top(score_of(overload, link), self->top_score))
            self->freed +=
                overload->evict(CONTAINER_OF(link, struct connection, link), needed - self->freed);
    loop_defer_flush(self->loop, &self->ending);
}

static void score_clients(struct task *task) {
    struct participant *self = CONTAINER_OF(task, struct participant, scoring);
    struct overload *overload = self->overload;
    if (atomic_load(&overload->is_closed))
        return;
    self->top_score = 0;
    LIST_EACH (link, self->connections) {
        uint64_t score = score_of(overload, link);
        self->top_score = score > self->top_score ? score : self->top_score;
    }
    if (atomic_fetch_sub(&overload->unscored_count, 1) > 1)
        return;
    struct participant *chosen = self;
    for (size_t i = 0; i < overload->count; i++)
        if (overload->participants[i].top_score > chosen->top_score)
            chosen = &overload->participants[i];
    if (chosen == self)
        evict_top_clients(&self->eviction);
    else
        loop_post(chosen->loop, &chosen->eviction);
}

void overload_trigger(struct overload *overload) {
    if (atomic_load(&overload->is_closed) || atomic_exchange(&overload->is_running, true))
        return;
    atomic_store(&overload->unscored_count, overload->count);
    for (size_t i = 0; i < overload->count; i++)
        loop_post(overload->participants[i].loop, &overload->participants[i].scoring);
}

bool overload_init(struct overload *overload, size_t reactor_count) {
    overload->participants = calloc(reactor_count, sizeof *overload->participants);
    return overload->participants != NULL;
}

void overload_add_reactor(struct overload *overload, struct loop *loop, struct list *connections) {
    overload->participants[overload->count++] =
        (struct participant){.overload = overload,
                             .loop = loop,
                             .connections = connections,
                             .scoring.run = score_clients,
                             .eviction.run = evict_top_clients,
                             .ending.run = end_round};
}

void overload_close(struct overload *overload) {
    atomic_store(&overload->is_closed, true);
}

void overload_fini(struct overload *overload) {
    free(overload->participants);
}
