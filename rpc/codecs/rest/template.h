/* The path templates of google/api/http.proto, such as /v1/{name=shelves/top/books}:move. A
 * template is immutable, and any thread may use it. */
#pragma once

#include "rpc/base/arena.h"
#include "rpc/call/status.h"

enum { TEMPLATE_MAX_SEGMENTS = 64, TEMPLATE_MAX_LITERAL = 255 };

struct template_segment {
    /* One star matches one segment that is not empty. Two stars match any number of segments. */
    enum segment_kind { SEGMENT_LITERAL, SEGMENT_ONE, SEGMENT_MANY } kind;
    struct text literal; /* As written, with any escapes. */
};

struct template_variable {
    struct text field_path;
    size_t first, end; /* A range of the template's segments. */
};

struct path_template {
    struct text source;
    struct text verb; /* Without its colon. Absent if there is none. */
    struct template_segment *segments;
    struct template_variable *variables; /* In the order of their segments. */
    size_t segment_count, variable_count;
    size_t many;          /* The index of the SEGMENT_MANY, or else `segment_count`. */
    size_t prefix_length; /* How many bytes of a matching path come before the first wildcard. */
};

/* Borrows `source`, and allocates from `arena`. Bad syntax is INVALID_ARGUMENT. */
MUST_USE struct status path_template_parse(struct path_template *template, struct text source,
                                           struct arena *arena);

/* Sets `values[i]` to the part of `path`, still escaped, that variable i covers. The path must
 * match the template. */
void path_template_capture(const struct path_template *template, struct text path,
                           struct text values[TEMPLATE_MAX_SEGMENTS]);

static inline bool template_variable_is_one_segment(const struct path_template *template,
                                                    const struct template_variable *variable) {
    return variable->end == variable->first + 1 && variable->first != template->many;
}
