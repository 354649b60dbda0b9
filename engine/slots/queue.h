/* A priority queue of waiting calls, ordered by arrival within each priority. A zeroed queue is
 * empty. The struct must not move, and its owner provides any lock. */
#pragma once

#include "engine/slots/shares.h"

enum priority { PRIORITY_HIGH, PRIORITY_NORMAL, PRIORITY_LOW, PRIORITY_COUNT };

struct queue {
    struct list levels[PRIORITY_COUNT]; /* Entries, oldest first. */
    struct shares shares[PRIORITY_COUNT];
};

/* Each waiter embeds an entry. A zeroed entry is in no queue. */
struct queue_entry {
    struct link link;
    struct share share;
    int64_t arrival_ns;
};

size_t queue_length(const struct queue *queue);

void queue_add(struct queue *queue, struct queue_entry *entry, enum priority priority,
               uintptr_t client, int64_t arrival_ns);
/* Does nothing to an entry that is in no queue. */
void queue_remove(struct queue_entry *entry);

/* Returns the entry to displace from a full queue for a new call, or NULL to reject that call. The
 * victim is the newest entry of the lowest priority below `priority`. Failing that, it is the
 * newest of the client with the most entries at `priority`, if that leads `client` by two or
 * more. */
struct queue_entry *queue_victim(const struct queue *queue, enum priority priority,
                                 uintptr_t client);

/* Puts a client's entries behind the others of their priority. */
void queue_move_to_back(struct queue *queue, uintptr_t client);
