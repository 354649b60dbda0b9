/* A priority queue of waiting calls. Within a priority, groups of calls take turns, and each group
 * is ordered by arrival. Calls that belong to no group count as one. A zeroed queue is empty. The
 * struct must not move, and its owner provides any lock.
 *
 * Each `client` below is from queue_client_of, so it names either a connection or a group. */
#pragma once

#include "engine/slots/shares.h"
#include "rpc/call/usage.h"

enum priority { PRIORITY_HIGH, PRIORITY_NORMAL, PRIORITY_LOW, PRIORITY_COUNT };

/* A group exists only while it has entries. Private. */
struct queue_group {
    uintptr_t id;
    struct list entries; /* Oldest first. */
    struct link turn;
};

/* The entries of one priority. Private. */
struct queue_level {
    size_t length;
    struct list turns;     /* The groups that have entries, in the order of their turns. */
    uintptr_t last_served; /* The id of the group that had the latest turn. */
    struct queue_group ungrouped;
    struct shares shares;
};

struct queue {
    struct queue_level levels[PRIORITY_COUNT];
};

/* Each waiter embeds an entry. A zeroed entry is in no queue. */
struct queue_entry {
    struct link link;
    struct share share;
    int64_t arrival_ns;
    struct queue_level *level;
};

/* A connection's id is an aligned address, so it never has both these bits. */
#define QUEUE_GROUP_BITS (~(UINTPTR_MAX >> 1) | 1)

/* Returns the value for request_keys.group that stands for a key's hash. */
static inline uintptr_t queue_group_id(uint64_t hash) {
    return (uintptr_t)hash << 1 | QUEUE_GROUP_BITS;
}

/* Returns the request's group if its route has `share_by`, and otherwise its connection. */
static inline uintptr_t queue_client_of(const struct request *request) {
    return request->keys.group ? request->keys.group : usage_client_id(request->usage);
}

size_t queue_length(const struct queue *queue);

/* When memory runs out, the entry joins those that have no group. */
void queue_add(struct queue *queue, struct queue_entry *entry, enum priority priority,
               uintptr_t client, int64_t arrival_ns);
/* Does nothing to an entry that is in no queue. */
void queue_remove(struct queue_entry *entry);

/* Returns the entry to serve next, or NULL. */
struct queue_entry *queue_first(const struct queue *queue);
/* Removes an entry that is being served, and ends its group's turn. */
void queue_serve(struct queue_entry *entry);

/* Returns the newest entry of the longest group at that priority, or NULL. */
struct queue_entry *queue_last(const struct queue *queue, enum priority priority);

/* Returns the entry to displace from a full queue for a new call, or NULL to reject that call. The
 * victim is the last entry of the lowest priority below `priority`. Failing that, it is the newest
 * of the longest group at `priority`, if that leads the new call's group by two or more. Among
 * calls that have no group, connections are compared in the same way. */
struct queue_entry *queue_victim(const struct queue *queue, enum priority priority,
                                 uintptr_t client);

/* Puts a client's entries behind the others of their priority. */
void queue_move_to_back(struct queue *queue, uintptr_t client);
