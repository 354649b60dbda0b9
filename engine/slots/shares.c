#include "engine/slots/shares.h"

#include <search.h>
#include <stdlib.h>

struct client {
    uintptr_t id; /* Must be first, for compare_ids. */
    struct shares *owner;
    struct list shares;
    struct timer_node node;
};

static int compare_ids(const void *left, const void *right) {
    uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
    return (a > b) - (a < b);
}

static struct client *find_client(const struct shares *shares, uintptr_t id) {
    struct client **node = tfind(&id, &shares->tree, compare_ids);
    return node ? *node : NULL;
}

static struct client *add_client(struct shares *shares, uintptr_t id) {
    struct client *client = malloc(sizeof *client);
    if (client)
        *client = (struct client){.id = id, .owner = shares};
    if (client && tsearch(client, &shares->tree, compare_ids))
        return client;
    free(client);
    return NULL;
}

static void add_to_total(struct client *client, int64_t change) {
    if (client->node.slot)
        timer_heap_remove(&client->node);
    client->node.due_ns -= change;
    if (client->shares.first)
        timer_heap_insert(&client->owner->heap, &client->node);
}

void shares_add(struct shares *shares, struct share *share, uintptr_t id, size_t amount) {
    struct client *client = find_client(shares, id);
    if (!client && !(client = add_client(shares, id)))
        return;
    share->amount = amount;
    list_append(&client->shares, &share->link);
    shares->count++;
    add_to_total(client, (int64_t)amount);
}

void share_remove(struct share *share) {
    if (!share->link.list)
        return;
    struct client *client = CONTAINER_OF(share->link.list, struct client, shares);
    link_remove(&share->link);
    client->owner->count--;
    add_to_total(client, -(int64_t)share->amount);
    if (client->shares.first)
        return;
    tdelete(client, &client->owner->tree, compare_ids);
    free(client);
}

const struct list *shares_of(const struct shares *shares, uintptr_t id) {
    const struct client *client = find_client(shares, id);
    return client ? &client->shares : NULL;
}

struct share *shares_largest(const struct shares *shares) {
    if (!shares->heap)
        return NULL;
    return CONTAINER_OF(CONTAINER_OF(shares->heap, struct client, node)->shares.last, struct share,
                        link);
}
