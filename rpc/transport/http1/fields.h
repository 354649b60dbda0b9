/* HTTP/1.1's header fields: the rules that both directions share, and a collector for parsers. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/call/headers.h"

#include <ctype.h>

/* Whether a field concerns only one connection. `connection_options` is the value of Connection. */
bool http1_is_hop_by_hop(struct text name, struct text connection_options);
/* Whether its name is a token, and its value has no control character. */
bool http1_is_legal_field(const struct header *field);
void http1_write_field(struct string *out, struct text name, struct text value);

/* Collects the fields of a head, or of trailers, from the pieces in which llhttp reports them. A
 * zeroed collector is empty. */
struct http1_fields {
    struct string name, value; /* Of the field in progress. Add to them. */
    struct headers block;      /* With lower-case names, and values trimmed. */
};

static inline void http1_fields_end_field(struct http1_fields *fields) {
    for (size_t i = 0; i < fields->name.length; i++)
        fields->name.data[i] = (char)tolower((unsigned char)fields->name.data[i]);
    headers_add(&fields->block, string_text(&fields->name), text_trim(string_text(&fields->value)));
    fields->block.is_broken |= fields->name.is_broken || fields->value.is_broken;
    fields->name.length = fields->value.length = 0;
}

/* The size that `limits.header_size` applies to. */
static inline size_t http1_fields_size(const struct http1_fields *fields) {
    return headers_size(&fields->block) + fields->name.length + fields->value.length;
}

static inline void http1_fields_fini(struct http1_fields *fields) {
    string_fini(&fields->name);
    string_fini(&fields->value);
    headers_fini(&fields->block);
}
