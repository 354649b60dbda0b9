#include "rpc/upstream/wait_queue.h"

#include "rpc/call/usage.h"

#include <stdlib.h>

/* An incomplete request that has not stalled after this long counts as ready. */
enum { READY_AFTER_MS = 1500 };

/* One client's waiting calls. The list is never empty. */
struct client_queue {
    struct link link;
    uintptr_t id;
    struct list waiters;
};

static struct connection_waiter *waiter_of(struct link *link) {
    return CONTAINER_OF(link, struct connection_waiter, link);
}

static struct client_queue *client_of(struct link *link) {
    return CONTAINER_OF(link, struct client_queue, link);
}

/* Returns NULL when memory runs out. */
static struct client_queue *find_or_add_client(struct wait_queue *queue, uintptr_t id) {
    struct client_queue *client = name_table_find(&queue->clients_by_id, NAME_OF_POINTER(id));
    if (client || !(client = malloc(sizeof *client)))
        return client;
    *client = (struct client_queue){.id = id};
    if (!name_table_add(&queue->clients_by_id, NAME_OF_POINTER(client->id), client)) {
        free(client);
        return NULL;
    }
    list_append(&queue->clients, &client->link);
    return client;
}

static bool join_client(struct wait_queue *queue, struct connection_waiter *waiter) {
    waiter->client = find_or_add_client(queue, usage_client_id(waiter->call->usage));
    if (!waiter->client)
        return false;
    link_remove(&waiter->link);
    list_append(&waiter->client->waiters, &waiter->link);
    return true;
}

static void unlink_waiter(struct connection_waiter *waiter) {
    struct client_queue *client = waiter->client;
    link_remove(&waiter->link);
    waiter->client = NULL;
    if (!client || client->waiters.first)
        return;
    link_remove(&client->link);
    name_table_remove(&waiter->queue->clients_by_id, NAME_OF_POINTER(client->id));
    free(client);
}

static bool set_aside_if_stalled(struct connection_waiter *waiter) {
    if (!usage_is_stalled(waiter->call->usage))
        return false;
    unlink_waiter(waiter);
    list_append(&waiter->queue->stalled, &waiter->link);
    return true;
}

bool wait_queue_add(struct wait_queue *queue, struct connection_waiter *waiter) {
    if (!join_client(queue, waiter))
        return false;
    waiter->queue = queue;
    waiter->since_ns = loop_recent(waiter->call->call.loop);
    queue->length++;
    return true;
}

void wait_queue_remove(struct connection_waiter *waiter) {
    if (!waiter->queue)
        return;
    unlink_waiter(waiter);
    waiter->queue->length--;
    waiter->queue = NULL;
}

static struct connection_waiter *find_next(struct wait_queue *queue) {
    for (struct link *link; (link = list_shift(&queue->clients));) {
        list_append(&queue->clients, link);
        struct connection_waiter *waiter = waiter_of(client_of(link)->waiters.first);
        if (!set_aside_if_stalled(waiter))
            return waiter;
    }
    return waiter_of(queue->stalled.first);
}

struct client_call *wait_queue_take(struct wait_queue *queue) {
    struct connection_waiter *waiter = find_next(queue);
    wait_queue_remove(waiter);
    return waiter->call;
}

/* A new request cannot have stalled yet, so an incomplete one must first wait READY_AFTER_MS. */
static bool is_ready(const struct connection_waiter *waiter, int64_t now_ns) {
    const struct call_usage *usage = waiter->call->usage;
    return !usage || usage_stall_time(usage) == NEVER ||
           now_ns - waiter->since_ns >= READY_AFTER_MS * MILLISECOND;
}

size_t wait_queue_count_ready(struct wait_queue *queue, int64_t now_ns) {
    LIST_EACH (link, &queue->stalled)
        if (!usage_is_stalled(waiter_of(link)->call->usage) && !join_client(queue, waiter_of(link)))
            break;
    size_t count = 0;
    LIST_EACH (client, &queue->clients) {
        LIST_EACH (link, &client_of(client)->waiters) {
            struct connection_waiter *waiter = waiter_of(link);
            if (set_aside_if_stalled(waiter) || !is_ready(waiter, now_ns) ||
                now_ns - waiter->counted_ns < USAGE_CHECK_MS * MILLISECOND)
                continue;
            waiter->counted_ns = now_ns;
            count++;
        }
    }
    return count;
}
