#include "rpc/loop/timer_heap.h"

#include <stddef.h>

static void place(struct timer_node **slot, struct timer_node *node) {
    *slot = node;
    if (node)
        node->slot = slot;
}

/* Joins two trees. The caller sets the result's `sibling` and `slot`. */
static struct timer_node *meld(struct timer_node *a, struct timer_node *b) {
    if (!a || !b)
        return a ? a : b;
    struct timer_node *parent = b->due_ns < a->due_ns ? b : a, *child = parent == a ? b : a;
    place(&child->sibling, parent->child);
    place(&parent->child, child);
    return parent;
}

/* Joins siblings in pairs from the left, then the pairs from the right. */
static struct timer_node *meld_siblings(struct timer_node *node) {
    struct timer_node *pairs = NULL, *tree = NULL;
    while (node) {
        struct timer_node *second = node->sibling, *rest = second ? second->sibling : NULL;
        struct timer_node *pair = meld(node, second);
        pair->sibling = pairs;
        pairs = pair;
        node = rest;
    }
    while (pairs) {
        struct timer_node *rest = pairs->sibling;
        tree = meld(pairs, tree);
        pairs = rest;
    }
    return tree;
}

void timer_heap_insert(struct timer_node **heap, struct timer_node *node) {
    node->child = NULL;
    struct timer_node *root = meld(*heap, node);
    root->sibling = NULL;
    place(heap, root);
}

void timer_heap_remove(struct timer_node *node) {
    /* The node's descendants are due no sooner than its parent, so they can take its place. */
    struct timer_node *replacement = meld_siblings(node->child);
    if (replacement)
        place(&replacement->sibling, node->sibling);
    place(node->slot, replacement ? replacement : node->sibling);
    node->slot = NULL;
}
