#include "engine/slots/queue.h"

static struct queue_entry *entry_at(struct link *link) {
    return CONTAINER_OF(link, struct queue_entry, link);
}

size_t queue_length(const struct queue *queue) {
    size_t length = 0;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++)
        length += queue->levels[priority].length;
    return length;
}

/* A new call belongs at the back. A call that queues again usually belongs at the front. */
void queue_add(struct queue *queue, struct queue_entry *entry, enum priority priority,
               uintptr_t client, int64_t arrival_ns) {
    struct list *level = &queue->levels[priority];
    bool is_oldest = level->first && arrival_ns < entry_at(level->first)->arrival_ns;
    struct link *previous = is_oldest ? NULL : level->last;
    while (previous && entry_at(previous)->arrival_ns > arrival_ns)
        previous = previous->previous;
    entry->arrival_ns = arrival_ns;
    list_insert_after(level, previous, &entry->link);
    shares_add(&queue->shares[priority], &entry->share, client, 1);
}

void queue_remove(struct queue_entry *entry) {
    link_remove(&entry->link);
    share_remove(&entry->share);
}

struct queue_entry *queue_victim(const struct queue *queue, enum priority priority,
                                 uintptr_t client) {
    for (int lower = PRIORITY_COUNT - 1; lower > (int)priority; lower--)
        if (queue->levels[lower].last)
            return entry_at(queue->levels[lower].last);
    const struct list *own = shares_of(&queue->shares[priority], client);
    struct share *largest = shares_largest(&queue->shares[priority]);
    if (!largest || largest->link.list->length < (own ? own->length : 0) + 2)
        return NULL;
    return CONTAINER_OF(largest, struct queue_entry, share);
}

void queue_move_to_back(struct queue *queue, uintptr_t client) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct list *level = &queue->levels[priority];
        const struct list *own = shares_of(&queue->shares[priority], client);
        for (struct link *link = own ? own->first : NULL; link; link = link->next) {
            struct queue_entry *entry = CONTAINER_OF(link, struct queue_entry, share.link);
            entry->arrival_ns = entry_at(level->last)->arrival_ns;
            link_remove(&entry->link);
            list_append(level, &entry->link);
        }
    }
}
