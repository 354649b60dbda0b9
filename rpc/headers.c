#include "rpc/headers.h"

#include "rpc/base/memory.h"

/* Enough for a typical reply's head, and for a typical request's after one growth. */
enum { FIRST_CAPACITY = 240, GROWTH = 4 };

void headers_fini(struct headers *headers) {
    memory_free(headers->fields);
    *headers = (struct headers){0};
}

static char *text_start(const struct headers *headers) {
    return (char *)headers->fields + headers->capacity - headers->text_size;
}

static struct text store(struct headers *headers, struct text text) {
    headers->text_size += text.length;
    char *copy = text_start(headers);
    if (text.length)
        memcpy(copy, text.data, text.length);
    return (struct text){copy, text.length};
}

static void append(struct headers *headers, struct text name, struct text value) {
    struct header *field = &headers->fields[headers->count++];
    field->name = store(headers, name);
    field->value = store(headers, value);
}

void headers_add(struct headers *headers, struct text name, struct text value) {
    size_t needed = (headers->count + 1) * sizeof(struct header) + headers->text_size +
                    name.length + value.length;
    if (needed <= headers->capacity) {
        append(headers, name, value);
        return;
    }
    size_t capacity = headers->capacity ? GROWTH * headers->capacity : FIRST_CAPACITY;
    struct headers grown = {.capacity = size_max(capacity, needed),
                            .is_broken = headers->is_broken};
    grown.fields = memory_allocate(grown.capacity);
    if (!grown.fields) {
        headers->is_broken = true;
        return;
    }
    for (size_t i = 0; i < headers->count; i++)
        append(&grown, headers->fields[i].name, headers->fields[i].value);
    append(&grown, name, value); /* Before the free: these may point into the old block. */
    memory_free(headers->fields);
    *headers = grown;
}

void headers_add_number(struct headers *headers, struct text name, uint64_t value) {
    char digits[NUMBER_TEXT_SIZE];
    headers_add(headers, name, text_from_number(value, digits));
}

void headers_add_all(struct headers *headers, const struct headers *from) {
    for (size_t i = 0; i < from->count; i++)
        headers_add(headers, from->fields[i].name, from->fields[i].value);
    headers->is_broken |= from->is_broken;
}

void headers_remove(struct headers *headers, struct text name) {
    size_t kept = 0;
    for (size_t i = 0; i < headers->count; i++)
        if (!text_equals(headers->fields[i].name, name))
            headers->fields[kept++] = headers->fields[i];
    headers->count = kept;
}
