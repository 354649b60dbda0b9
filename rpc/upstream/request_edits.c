#include "rpc/upstream/request_edits.h"

#include "rpc/base/memory.h"

#include <stdlib.h>

struct request_edits *request_edits_new(void) {
    struct request_edits *edits = calloc(1, sizeof *edits);
    if (edits)
        edits->references = 1;
    return edits;
}

void request_edits_retain(struct request_edits *edits) {
    if (edits)
        atomic_fetch_add(&edits->references, 1);
}

void request_edits_release(struct request_edits *edits) {
    if (!edits || atomic_fetch_sub(&edits->references, 1) > 1)
        return;
    headers_fini(&edits->fields);
    free(edits);
}

bool request_edits_equal(const struct request_edits *a, const struct request_edits *b) {
    if (!a || !b || a->fields.count != b->fields.count)
        return a == b;
    for (size_t i = 0; i < a->fields.count; i++)
        if (!text_equals(a->fields.fields[i].name, b->fields.fields[i].name) ||
            !text_equals(a->fields.fields[i].value, b->fields.fields[i].value))
            return false;
    return true;
}

static bool is_replaced(const struct headers *set, struct text name) {
    bool is_host = text_equals(name, TEXT("host"));
    return headers_have_spelling_of(set, is_host ? TEXT(":authority") : name);
}

/* Adds either the pseudo-headers or the regular headers. Fields in `set` replace those in `own`. */
static void add_fields(struct headers *out, const struct headers *own, const struct headers *set,
                       bool are_pseudo) {
    for (size_t i = 0; i < own->count; i++)
        if (header_is_pseudo(&own->fields[i]) == are_pseudo &&
            !is_replaced(set, own->fields[i].name))
            headers_add(out, own->fields[i].name, own->fields[i].value);
    for (size_t i = 0; i < set->count; i++)
        if (header_is_pseudo(&set->fields[i]) == are_pseudo)
            headers_add(out, set->fields[i].name, set->fields[i].value);
}

struct request *edited_request_new(const struct request *request,
                                   const struct request_edits *edits) {
    struct headers head = {0};
    headers_reserve(&head,
                    headers_footprint(&request->headers) + headers_footprint(&edits->fields));
    add_fields(&head, &request->headers, &edits->fields, true);
    add_fields(&head, &request->headers, &edits->fields, false);
    struct request *copy = head.is_broken ? NULL : memory_allocate(sizeof *copy);
    if (!copy || !budget_take(request->account, head.capacity)) {
        headers_fini(&head);
        memory_free(copy);
        return NULL;
    }
    struct text authority = headers_find(&edits->fields, TEXT(":authority"));
    *copy = *request;
    copy->headers = head;
    copy->charge = head.capacity;
    copy->host = authority.data ? authority : request->host;
    return copy;
}

void edited_request_free(struct request *request) {
    if (!request)
        return;
    request_fini(request);
    memory_free(request);
}
