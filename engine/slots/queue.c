#include "engine/slots/queue.h"

#include <stdlib.h>

/* A victim's lead. With a lead of one, two clients would keep displacing each other. */
enum { LEAST_LEAD = 2 };

static struct queue_entry *entry_at(struct link *link) {
    return CONTAINER_OF(link, struct queue_entry, link);
}

static struct queue_entry *entry_of_share(struct link *link) {
    return CONTAINER_OF(link, struct queue_entry, share.link);
}

static struct queue_group *group_at(struct link *turn) {
    return CONTAINER_OF(turn, struct queue_group, turn);
}

static struct queue_group *group_of(const struct queue_entry *entry) {
    return CONTAINER_OF(entry->link.list, struct queue_group, entries);
}

static bool is_group(uintptr_t client) {
    return (client & QUEUE_GROUP_BITS) == QUEUE_GROUP_BITS;
}

size_t queue_length(const struct queue *queue) {
    size_t length = 0;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++)
        length += queue->levels[priority].length;
    return length;
}

static struct queue_group *find_or_add_group(struct queue_level *level, uintptr_t client) {
    if (!is_group(client))
        return &level->ungrouped;
    const struct list *own = shares_of(&level->shares, client);
    if (own)
        return group_of(entry_of_share(own->last));
    struct queue_group *group = malloc(sizeof *group);
    if (!group)
        return &level->ungrouped;
    *group = (struct queue_group){.id = client};
    return group;
}

/* A new group waits for every other group, except the one that has just had its turn. */
static void add_turn(struct queue_level *level, struct queue_group *group) {
    struct link *previous = level->turns.last;
    if (previous && group_at(previous)->id == level->last_served)
        previous = previous->previous;
    list_insert_after(&level->turns, previous, &group->turn);
}

static void move_turn_to_back(struct queue_level *level, struct queue_group *group) {
    link_remove(&group->turn);
    list_append(&level->turns, &group->turn);
}

/* A new call belongs at the back. A call that queues again usually belongs at the front. */
void queue_add(struct queue *queue, struct queue_entry *entry, enum priority priority,
               uintptr_t client, int64_t arrival_ns) {
    struct queue_level *level = &queue->levels[priority];
    struct queue_group *group = find_or_add_group(level, client);
    struct list *entries = &group->entries;
    if (!entries->first)
        add_turn(level, group);
    bool is_oldest = entries->first && arrival_ns < entry_at(entries->first)->arrival_ns;
    struct link *previous = is_oldest ? NULL : entries->last;
    while (previous && entry_at(previous)->arrival_ns > arrival_ns)
        previous = previous->previous;
    entry->arrival_ns = arrival_ns;
    entry->level = level;
    level->length++;
    list_insert_after(entries, previous, &entry->link);
    shares_add(&level->shares, &entry->share, client, 1);
}

void queue_remove(struct queue_entry *entry) {
    struct queue_level *level = entry->level;
    if (!level)
        return;
    struct queue_group *group = group_of(entry);
    link_remove(&entry->link);
    share_remove(&entry->share);
    entry->level = NULL;
    level->length--;
    if (group->entries.first)
        return;
    link_remove(&group->turn);
    if (group != &level->ungrouped)
        free(group);
}

struct queue_entry *queue_first(const struct queue *queue) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++)
        if (queue->levels[priority].turns.first)
            return entry_at(group_at(queue->levels[priority].turns.first)->entries.first);
    return NULL;
}

void queue_serve(struct queue_entry *entry) {
    entry->level->last_served = group_of(entry)->id;
    move_turn_to_back(entry->level, group_of(entry));
    queue_remove(entry);
}

struct queue_entry *queue_last(const struct queue *queue, enum priority priority) {
    const struct queue_level *level = &queue->levels[priority];
    struct share *largest = shares_largest(&level->shares);
    const struct list *entries = largest ? entry_of_share(&largest->link)->link.list : NULL;
    if (!entries || entries->length < level->ungrouped.entries.length)
        entries = &level->ungrouped.entries;
    return entries->last ? entry_at(entries->last) : NULL;
}

struct queue_entry *queue_victim(const struct queue *queue, enum priority priority,
                                 uintptr_t client) {
    for (int lower = PRIORITY_COUNT - 1; lower > (int)priority; lower--)
        if (queue->levels[lower].length)
            return queue_last(queue, (enum priority)lower);
    const struct queue_level *level = &queue->levels[priority];
    const struct list *own = shares_of(&level->shares, client);
    size_t own_length = own ? own->length : 0;
    size_t group_length = is_group(client) ? own_length : level->ungrouped.entries.length;
    struct queue_entry *last = queue_last(queue, priority);
    if (last && group_of(last)->entries.length >= group_length + LEAST_LEAD)
        return last;
    struct share *largest = shares_largest(&level->shares);
    if (!largest || largest->link.list->length < own_length + LEAST_LEAD)
        return NULL;
    struct queue_entry *newest = entry_of_share(&largest->link);
    return group_of(newest) == &level->ungrouped ? newest : NULL;
}

static void move_entries_to_back(const struct list *shares) {
    for (struct link *link = shares->first; link; link = link->next) {
        struct queue_entry *entry = entry_of_share(link);
        struct list *entries = entry->link.list;
        entry->arrival_ns = entry_at(entries->last)->arrival_ns;
        link_remove(&entry->link);
        list_append(entries, &entry->link);
    }
}

void queue_move_to_back(struct queue *queue, uintptr_t client) {
    for (int priority = 0; priority < PRIORITY_COUNT; priority++) {
        struct queue_level *level = &queue->levels[priority];
        const struct list *own = shares_of(&level->shares, client);
        if (own && is_group(client))
            move_turn_to_back(level, group_of(entry_of_share(own->first)));
        else if (own)
            move_entries_to_back(own);
    }
}
