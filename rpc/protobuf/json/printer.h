/* The state of one protobuf_to_json call. print.c walks the structure of the message, and
 * print_scalar.c writes its leaves. A function that returns false has set `error`. */
#pragma once

#include "rpc/protobuf/json/runs.h"

struct printer {
    struct json_options options; /* With the defaults filled in. */
    struct string *out;
    size_t start; /* The length of `out` before the call. */
    unsigned depth;
    bool has_skipped; /* An Any of an unknown type was skipped. */
    struct runs runs;
    struct scratch entries; /* The entries of each map that is being printed. */
    struct json_error error;
};

/* Returns true if the output has room for `length` more bytes, and the conversion may continue. */
MUST_USE static inline bool printer_has_room(struct printer *printer, size_t length) {
    size_t size = printer->out->length - printer->start + length;
    return json_check_output(&printer->error, printer->out, size, printer->options.max_size);
}

/* Prints one occurrence of a field that is not a message. */
MUST_USE bool print_scalar(struct printer *printer, const struct proto_field *field,
                           const struct wire_field *occurrence);
MUST_USE bool print_map_key(struct printer *printer, const struct proto_field *key,
                            const struct wire_field *occurrence);

/* These print a whole message from its sorted span. */
MUST_USE bool print_time(struct printer *printer, enum proto_well_known kind, struct span message);
MUST_USE bool print_field_mask(struct printer *printer, struct span message);
