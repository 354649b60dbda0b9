#include "gateway/server/shortage.h"

#include <stdatomic.h>
#include <stdlib.h>

/* One reactor's part in a round. */
struct participant {
    struct shortage *shortage;
    struct loop *loop;
    struct list *connections;
    struct task weighing, eviction, ending;
    uint64_t heaviest; /* Other reactors read it after `unreported` has reached zero. */
    size_t freed;
};

struct shortage {
    struct shared_resource *resource;
    atomic_bool is_running, is_closed;
    atomic_size_t unreported;
    size_t count;
    struct participant participants[];
};

static struct connection *connection_of(struct link *link) {
    return CONTAINER_OF(link, struct connection, link);
}

static uint64_t weigh(const struct participant *self, struct connection *connection) {
    return connection->socket.state == SOCKET_CLOSED ? 0
                                                     : self->shortage->resource->weigh(connection);
}

/* Whether two weights are too close to be worth another round. */
static bool weight_is_near(uint64_t weight, uint64_t heaviest) {
    return weight && weight >= heaviest - heaviest / 8;
}

static uint64_t find_heaviest(const struct participant *self) {
    uint64_t heaviest = 0;
    LIST_EACH (link, self->connections) {
        uint64_t weight = weigh(self, connection_of(link));
        heaviest = weight > heaviest ? weight : heaviest;
    }
    return heaviest;
}

static void end_round(struct task *task) {
    struct participant *self = CONTAINER_OF(task, struct participant, ending);
    struct shortage *shortage = self->shortage;
    atomic_store(&shortage->is_running, false);
    if (!atomic_load(&shortage->is_closed))
        shortage->resource->on_round_over(shortage->resource, self->heaviest, self->freed);
}

static void evict_heaviest(struct task *task) {
    struct participant *self = CONTAINER_OF(task, struct participant, eviction);
    struct shared_resource *resource = self->shortage->resource;
    if (atomic_load(&self->shortage->is_closed))
        return;
    size_t needed = resource->needed(resource);
    self->freed = 0;
    for (struct link *link = self->connections->first; link && self->freed < needed;
         link = link->next)
        if (weight_is_near(weigh(self, connection_of(link)), self->heaviest))
            self->freed += resource->evict(connection_of(link), needed - self->freed);
    loop_defer_flush(self->loop, &self->ending);
}

static void weigh_clients(struct task *task) {
    struct participant *self = CONTAINER_OF(task, struct participant, weighing);
    struct shortage *shortage = self->shortage;
    if (atomic_load(&shortage->is_closed))
        return;
    self->heaviest = find_heaviest(self);
    if (atomic_fetch_sub(&shortage->unreported, 1) > 1)
        return;
    struct participant *chosen = self;
    for (size_t i = 0; i < shortage->count; i++)
        if (shortage->participants[i].heaviest > chosen->heaviest)
            chosen = &shortage->participants[i];
    if (chosen == self)
        evict_heaviest(&self->eviction);
    else
        loop_post(chosen->loop, &chosen->eviction);
}

void shortage_raise(struct shortage *shortage) {
    if (atomic_load(&shortage->is_closed) || atomic_exchange(&shortage->is_running, true))
        return;
    atomic_store(&shortage->unreported, shortage->count);
    for (size_t i = 0; i < shortage->count; i++)
        loop_post(shortage->participants[i].loop, &shortage->participants[i].weighing);
}

struct shortage *shortage_new(struct shared_resource *resource, size_t reactor_count) {
    struct shortage *shortage =
        calloc(1, sizeof *shortage + reactor_count * sizeof(struct participant));
    if (shortage)
        shortage->resource = resource;
    return shortage;
}

void shortage_add_reactor(struct shortage *shortage, struct loop *loop, struct list *connections) {
    shortage->participants[shortage->count++] = (struct participant){.shortage = shortage,
                                                                     .loop = loop,
                                                                     .connections = connections,
                                                                     .weighing.run = weigh_clients,
                                                                     .eviction.run = evict_heaviest,
                                                                     .ending.run = end_round};
}

void shortage_close(struct shortage *shortage) {
    if (shortage)
        atomic_store(&shortage->is_closed, true);
}

void shortage_free(struct shortage *shortage) {
    free(shortage);
}
