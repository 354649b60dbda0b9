/* The state of one protobuf_to_json call. print.c follows the structure of the message, and
 * print_scalar.c writes its leaves. A function that returns false has set the fault. */
#pragma once

#include "rpc/protobuf/json/options.h"
#include "rpc/protobuf/json/runs.h"

struct printer {
    struct json_options options; /* With the defaults filled in. */
    struct string *out;
    size_t start; /* The length of `out` before the call. */
    unsigned depth;
    bool has_skipped; /* An Any of an unknown type. */
    struct runs runs;
    struct scratch entries; /* Of each map that is being printed. */
    struct fault fault;
};

/* Whether the output is sound, and has room within its limit for `length` more bytes. */
MUST_USE static inline bool printer_has_room(struct printer *printer, size_t length) {
    if (printer->out->is_broken)
        fault_set_no_memory(&printer->fault);
    else if (printer->out->length - printer->start + length > printer->options.max_size)
        fault_set_too_large(&printer->fault, printer->options.max_size);
    return printer->fault.status.code == RPC_OK && fault_check_progress(&printer->fault);
}

/* One occurrence of a field that is not a message. */
MUST_USE bool print_scalar(struct printer *printer, const struct proto_field *field,
                           const struct wire_field *occurrence);
MUST_USE bool print_map_key(struct printer *printer, const struct proto_field *key,
                            const struct wire_field *occurrence);

/* These print a whole message from its sorted span. */
MUST_USE bool print_time(struct printer *printer, enum proto_well_known kind, struct span message);
MUST_USE bool print_field_mask(struct printer *printer, struct span message);
