/* An intrusive, doubly linked list. A zeroed list is empty, and a zeroed link is in no list. */
#pragma once

#include "rpc/base/check.h"

#include <stdbool.h>

struct link {
    struct link *previous, *next;
    struct list *list;
};

struct list {
    struct link *first, *last;
    size_t length;
};

/* The loop body may remove or free the link `name`, but no other link. */
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared.
#define LIST_EACH(name, list)                                    \
    for (struct link *name = (list)->first, *name##_next = NULL; \
         name && (name##_next = name->next, true); name = name##_next)
// NOLINTEND(bugprone-macro-parentheses)

/* Inserts at the front if `previous` is NULL. */
static inline void list_insert_after(struct list *list, struct link *previous, struct link *link) {
    struct link *next = previous ? previous->next : list->first;
    *link = (struct link){.previous = previous, .next = next, .list = list};
    *(previous ? &previous->next : &list->first) = link;
    *(next ? &next->previous : &list->last) = link;
    list->length++;
}

static inline void list_append(struct list *list, struct link *link) {
    list_insert_after(list, list->last, link);
}

/* Does nothing to a link that is in no list. */
static inline void link_remove(struct link *link) {
    struct list *list = link->list;
    if (!list)
        return;
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
    list->length--;
    *link = (struct link){0};
}

/* Removes and returns the first link. Returns NULL if the list is empty. */
static inline struct link *list_shift(struct list *list) {
    struct link *link = list->first;
    if (!link)
        return NULL;
    list->first = link->next;
    *(link->next ? &link->next->previous : &list->last) = NULL;
    list->length--;
    *link = (struct link){0};
    return link;
}
