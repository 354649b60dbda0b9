#include "rpc/merge/format.h"

#include "rpc/merge/protobuf.h"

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

void merger_visit(struct merger *merger, const struct item *start, const struct merge_node *path,
                  struct visitor *visitor) {
    if (start->shape == ITEM_NULL)
        return;
    if (!path) {
        visitor->visit(visitor, start);
        return;
    }
    if (start->shape != ITEM_OBJECT && !merger_expect(merger, start, ITEM_OBJECT))
        return;
    struct text rest = start->contents;
    struct item member;
    for (enum match match; merger_is_ok(merger) && (match = merger->format->find_member(
                                                        merger, start, path, &rest, &member));) {
        if (match == MATCH_FIELD)
            merger_visit(merger, &member, path->child, visitor);
        else
            visitor->visit(visitor, NULL);
    }
}

/* Keeps the last value that it visits. */
struct value_reader {
    struct visitor visitor;
    struct merger *merger;
    struct value *value;
    bool wants_number, is_found;
};

static void read_value(struct visitor *visitor, const struct item *item) {
    struct value_reader *reader = CONTAINER_OF(visitor, struct value_reader, visitor);
    reader->is_found = item != NULL;
    if (item)
        reader->merger->format->read_value(reader->merger, item, reader->wants_number,
                                           reader->value);
}

bool merger_read(struct merger *merger, const struct item *start, const struct merge_node *path,
                 bool wants_number, struct value *out) {
    struct value_reader reader = {{read_value}, merger, out, wants_number, false};
    merger_visit(merger, start, path, &reader.visitor);
    if (reader.is_found)
        return true;
    while (path && path->child)
        path = path->child;
    bool has_zero = path && path->field && !path->field->has_presence;
    *out = (struct value){.kind = has_zero ? protobuf_value_kind(path->field) : VALUE_ABSENT,
                          .is_integer = true};
    return false;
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
