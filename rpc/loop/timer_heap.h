/* A pairing heap of timers. It is intrusive, so starting a timer cannot fail, and it inserts in
 * constant time, which suits deadlines: nearly all of them are removed before they expire. */
#pragma once

#include <stdint.h>

struct timer_node {
    int64_t due_ns;
    struct timer_node *child, *sibling;
    struct timer_node **slot; /* The pointer to this node; NULL when it is in no heap. */
};

/* A heap is a pointer to its earliest node. That pointer must not move while the heap has nodes. */
void timer_heap_insert(struct timer_node **heap, struct timer_node *node);
void timer_heap_remove(struct timer_node *node);
