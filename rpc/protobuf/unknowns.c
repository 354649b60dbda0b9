#include "rpc/protobuf/unknowns.h"

/* A message may repeat an unknown field millions of times, so only the first few are examined. */
enum { MAX_NAME_LENGTH = 512, MAX_NUMBERS_SEEN = 256 };
enum { NUMBERED_TYPE = 1, NUMBERED_NUMBER };

void unknowns_fini(struct unknowns *unknowns) {
    string_fini(&unknowns->list);
    *unknowns = (struct unknowns){0};
}

bool unknowns_list_has(struct text list, struct text entry) {
    enum unknown_kind kind;
    for (struct text listed; unknowns_next(&list, &listed, &kind);)
        if (text_equals(listed, entry))
            return true;
    return false;
}

/* Removes the entry that begins at `start` if it is a duplicate or the list is full. */
static void keep_if_new(struct unknowns *unknowns, size_t start) {
    struct text list = string_text(&unknowns->list);
    if (unknowns->list.is_broken || unknowns->count == UNKNOWNS_MAX ||
        unknowns_list_has((struct text){list.data, start}, text_after(list, start)))
        output_rewind(&unknowns->list, start);
    else
        unknowns->count++;
}

bool unknowns_add(struct unknowns *unknowns, enum unknown_kind kind, struct text name) {
    if (!unknowns || !name.length || name.length > MAX_NAME_LENGTH ||
        !text_is_made_of(name, kind == UNKNOWN_FILE ? "_.-/" : "_."))
        return false;
    size_t start = unknowns->list.length;
    wire_add_bytes(&unknowns->list, kind, name);
    keep_if_new(unknowns, start);
    return true;
}

void unknowns_add_number(struct unknowns *unknowns, enum unknown_kind kind, struct text type_name,
                         uint32_t number) {
    if (!unknowns || type_name.length > MAX_NAME_LENGTH ||
        unknowns->numbers_seen++ >= MAX_NUMBERS_SEEN)
        return;
    size_t start = unknowns->list.length, mark = wire_begin(&unknowns->list, kind);
    wire_add_bytes(&unknowns->list, NUMBERED_TYPE, type_name);
    wire_add_varint(&unknowns->list, NUMBERED_NUMBER, number);
    wire_end(&unknowns->list, mark);
    keep_if_new(unknowns, start);
}

bool unknowns_add_type_url(struct unknowns *unknowns, struct text url) {
    const char *slash = url.length ? memrchr(url.data, '/', url.length) : NULL;
    if (!slash ||
        !unknowns_add(unknowns, UNKNOWN_SYMBOL, text_after(url, (size_t)(slash - url.data) + 1)))
        return false;
    unknowns->has_skipped = true;
    return true;
}

void unknowns_add_json_name(struct unknowns *unknowns, struct text name) {
    if (name.length > 2 && name.data[0] == '[' && name.data[name.length - 1] == ']')
        unknowns_add(unknowns, UNKNOWN_SYMBOL, (struct text){name.data + 1, name.length - 2});
    else if (unknowns)
        unknowns->has_name = true;
}
