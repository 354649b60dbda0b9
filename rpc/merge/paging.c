#include "rpc/merge/paging.h"

#include "rpc/merge/format.h"

/* The request's limit or its offset. */
struct parameter {
    const struct merge_node *path; /* NULL if the route does not use it. */
    struct text name;
    size_t value;
    bool is_in_body, is_in_query;
};

/* Reading. */

static void refuse_value(struct merger *merger, const struct parameter *parameter) {
    merger_fail(merger, RPC_INVALID_ARGUMENT,
                "\"%.*s\" must be a whole number that is not negative", TEXT_ARGS(parameter->name));
}

/* Takes the next `name=value` from a query string, and returns whether it has that name. */
static bool take_pair(struct text *query, struct text name, struct text *pair) {
    struct text value = *pair = text_split(query, '&'), encoded = text_split(&value, '=');
    for (; encoded.length && name.length; name = text_after(name, 1))
        if (text_take_unescaped(&encoded) != *name.data)
            return false;
    return !name.length && !encoded.length;
}

static bool read_digits(struct text encoded, uint64_t *out) {
    char digits[NUMBER_TEXT_SIZE];
    size_t length = 0;
    while (encoded.length && length < sizeof digits)
        digits[length++] = text_take_unescaped(&encoded);
    return !encoded.length && text_to_number((struct text){digits, length}, SIZE_MAX, out);
}

static void read_query(struct merger *merger, struct text query, struct parameter *parameter) {
    for (struct text pair; query.data;) {
        if (!take_pair(&query, parameter->name, &pair))
            continue;
        uint64_t value = 0;
        text_split(&pair, '=');
        if (parameter->is_in_query)
            merger_fail(merger, RPC_INVALID_ARGUMENT, "the query has \"%.*s\" twice",
                        TEXT_ARGS(parameter->name));
        else if (pair.length && !read_digits(pair, &value))
            refuse_value(merger, parameter);
        parameter->is_in_query = true;
        parameter->value = value;
    }
}

/* The body overrides the query string. `body` may be NULL. */
static void read_parameter(struct merger *merger, const struct item *body, struct text query,
                           struct parameter *parameter) {
    struct value value;
    if (!parameter->path)
        return;
    read_query(merger, query, parameter);
    parameter->is_in_body =
        body && merger->format->read_value(merger, body, parameter->path, MERGE_AS_NUMBER, &value);
    if (!parameter->is_in_body)
        return;
    if (value.kind == VALUE_NUMBER && value.is_integer && value.number >= 0)
        parameter->value = (size_t)value.number;
    else
        refuse_value(merger, parameter);
}

static struct merge_page find_page(struct merger *merger, size_t offset, size_t limit,
                                   size_t min_end) {
    const struct merge_plan *plan = merger->plan;
    size_t room = plan->max_end - size_min(offset, plan->max_end);
    if (!limit)
        limit = plan->default_limit ? plan->default_limit : size_max(room, 1);
    if (!plan->limit && !offset)
        limit = size_max(limit, min_end);
    if (limit > room)
        merger_fail(merger, RPC_INVALID_ARGUMENT,
                    "a page of %zu entries at offset %zu ends past %zu (merge.top_k.max)", limit,
                    offset, plan->max_end);
    return (struct merge_page){offset, offset + limit};
}

/* Rewriting. */

static void write_path(struct merger *merger, const struct merge_node *step, size_t value) {
    struct item like = {.shape = step->child ? ITEM_OBJECT : ITEM_NUMBER,
                        .name = step->name,
                        .field = step->field,
                        .number = step->field ? step->field->number : 0};
    if (!step->child) {
        merger->format->write_total(merger, &like,
                                    &(struct total){.integer = value, .is_integer = true});
        return;
    }
    size_t mark = merger->format->begin(merger, &like);
    write_path(merger, step->child, value);
    merger->format->end(merger, &like, mark);
}

/* Merges the body with a document that has only the new values. */
static void rewrite_body(struct merger *merger, const struct parameter parameters[2],
                         size_t message_size, struct paged_request *request) {
    static const struct item whole = {.shape = ITEM_OBJECT};
    struct string patch = {0};
    merger->out = &patch;
    size_t mark = merger->format->begin(merger, &whole);
    for (size_t i = 0; i < 2; i++)
        if (parameters[i].is_in_body)
            write_path(merger, parameters[i].path, parameters[i].value);
    merger->format->end(merger, &whole, mark);
    struct merge_plan overlay = {.type = merger->plan->request_type,
                                 .root.action = MERGE_NESTED,
                                 .keeps_last_of_others = true};
    overlay.scope = &overlay.root;
    struct text documents[] = {request->body, string_text(&patch)};
    merger->status = patch.is_broken
                         ? status_no_memory()
                         : merge_apply(&overlay, request->page, documents, LENGTH(documents),
                                       message_size, &request->new_body);
    string_fini(&patch);
}

static void rewrite_query(const struct parameter parameters[2], struct paged_request *request) {
    struct string *out = &request->new_query;
    for (struct text rest = request->query, pair; rest.length;) {
        struct text copy = rest;
        bool is_replaced = take_pair(&copy, parameters[0].name, &pair) && parameters[0].is_in_query;
        is_replaced |= take_pair(&rest, parameters[1].name, &pair) && parameters[1].is_in_query;
        if (is_replaced)
            continue;
        string_add(out, out->length ? TEXT("&") : TEXT(""));
        string_add(out, pair);
    }
    for (size_t i = 0; i < 2; i++) {
        if (!parameters[i].is_in_query)
            continue;
        string_add(out, out->length ? TEXT("&") : TEXT(""));
        for (struct text name = parameters[i].name; name.length; name = text_after(name, 1))
            string_printf(out,
                          text_is_made_of((struct text){name.data, 1}, "-._") ? "%c" : "%%%02X",
                          (uint8_t)*name.data);
        string_printf(out, "=%zu", parameters[i].value);
    }
}

struct status merge_read_page(const struct merge_plan *plan, size_t message_size,
                              struct paged_request *request) {
    struct merger merger = {.plan = plan, .format = plan->type ? &protobuf_format : &json_format};
    struct parameter parameters[] = {{.path = plan->limit, .name = plan->limit_name},
                                     {.path = plan->offset, .name = plan->offset_name}};
    struct parameter *limit = &parameters[0], *offset = &parameters[1];
    struct item body;
    bool has_body = request->body.data &&
                    merger.format->open(&merger, request->body, plan->request_type, &body) &&
                    body.shape == ITEM_OBJECT;
    read_parameter(&merger, has_body ? &body : NULL, request->query, limit);
    read_parameter(&merger, has_body ? &body : NULL, request->query, offset);
    request->page = find_page(&merger, offset->value, limit->value, request->min_end);

    /* A missing limit goes where the offset is, or else into the body if there is one. */
    if (limit->path && !limit->is_in_body && !limit->is_in_query) {
        limit->is_in_body = has_body && (offset->is_in_body || !offset->is_in_query);
        limit->is_in_query = !limit->is_in_body;
    }
    limit->value = request->page.end;
    offset->value = 0;
    if (merger_is_ok(&merger) && (limit->is_in_body || offset->is_in_body))
        rewrite_body(&merger, parameters, message_size, request);
    if (merger_is_ok(&merger) && (limit->is_in_query || offset->is_in_query))
        rewrite_query(parameters, request);
    if (request->new_query.is_broken)
        merger_fail_no_memory(&merger);
    arena_fini(&merger.texts);
    if (merger.status.code != RPC_INTERNAL)
        return merger.status;
    struct status refusal = status_new(RPC_INVALID_ARGUMENT, "the request is malformed: %s",
                                       status_message(&merger.status).data);
    status_fini(&merger.status);
    return refusal;
}
