/* A device's waiting calls, by priority and then arrival, and the choice of which one gives way
 * when there are too many. A zeroed one is empty. It must not move, and its owner provides any
 * lock. */
#pragma once

#include "engine/slots/shares.h"

enum priority { PRIORITY_HIGH, PRIORITY_NORMAL, PRIORITY_LOW, PRIORITY_COUNT };

struct queue {
    struct list levels[PRIORITY_COUNT]; /* Of entries, by arrival. */
    struct shares shares[PRIORITY_COUNT];
};

/* Embedded by whatever waits. A zeroed one is in no queue. */
struct queue_entry {
    struct link link;
    struct share share;
    int64_t arrival_ns;
};

static inline struct queue_entry *queue_entry_at(struct link *link) {
    return link ? CONTAINER_OF(link, struct queue_entry, link) : NULL;
}

size_t queue_length(const struct queue *queue);

void queue_add(struct queue *queue, struct queue_entry *entry, enum priority priority,
               uintptr_t client, int64_t arrival_ns);
/* Does nothing to an entry that is in no queue. */
void queue_remove(struct queue_entry *entry);

/* The entry that gives its place in a full queue to a new call, or NULL if that call is refused.
 * It is the newest of a lower priority. Failing that, it is the newest of the client with the most
 * places at this priority, if that client would still have as many as the new call's. */
struct queue_entry *queue_victim(const struct queue *queue, enum priority priority,
                                 uintptr_t client);

/* Puts a client's entries behind the others of their priority. */
void queue_move_to_back(struct queue *queue, uintptr_t client);
