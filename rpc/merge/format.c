#include "rpc/merge/format.h"

bool merger_fail(struct merger *merger, enum rpc_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (merger_is_ok(merger))
        merger->status = status_from_arguments(code, format, arguments);
    va_end(arguments);
    return false;
}

bool merger_fail_no_memory(struct merger *merger) {
    return merger_fail(merger, RPC_RESOURCE_EXHAUSTED, "out of memory for merging replies");
}

bool merger_expect(struct merger *merger, const struct item *item, enum item_shape shape) {
    if (item->shape == shape)
        return true;
    const char *wanted = shape == ITEM_LIST ? "an array" : "an object";
    if (item->name.data)
        return merger_fail(merger, RPC_INTERNAL, "\"%.*s\" is not %s", TEXT_ARGS(item->name),
                           wanted);
    return merger_fail(merger, RPC_INTERNAL, "expected %s, got %.*s", wanted,
                       TEXT_ARGS(text_clip(item->encoded, 20)));
}

void *merger_push(struct merger *merger, struct scratch *array) {
    if (array->count * array->item_size > merger->memory_limit) {
        merger_fail(merger, RPC_RESOURCE_EXHAUSTED,
                    "there are too many fields or entries to merge (limits.message_size)");
        return NULL;
    }
    void *item = scratch_push(array, 1);
    if (!item)
        merger_fail_no_memory(merger);
    return item;
}

void merger_push_entries(struct merger *merger, const struct item *list, struct scratch *array) {
    struct text rest = list->contents;
    struct item entry, *added;
    if (merger_expect(merger, list, ITEM_LIST))
        while (merger->format->next_entry(merger, list, &rest, &entry) &&
               (added = merger_push(merger, array)))
            *added = entry;
}

int value_compare(const struct value *a, const struct value *b) {
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    if (a->nanos != b->nanos)
        return a->nanos < b->nanos ? -1 : 1;
    size_t shared = size_min(a->text.length, b->text.length);
    int order = shared ? memcmp(a->text.data, b->text.data, shared) : 0;
    return order ? order : (a->text.length > shared) - (b->text.length > shared);
}
