/* Writes the length prefixes of nested fields, whose lengths are not known in advance.
 *
 * Each prefix starts as one byte. Those that need more are widened together at the end, so each
 * byte moves at most once, at any depth. Until then the string is not a valid message. */
#pragma once

#include "rpc/protobuf/scratch.h"
#include "rpc/protobuf/wire.h"

struct prefixes {
    struct string *out;   /* Borrowed. Marked as broken if memory runs out. */
    struct scratch marks; /* The prefixes that are open or too narrow, by position. */
    size_t growth;        /* The bytes that widening will add. */
};

void prefixes_init(struct prefixes *prefixes, struct string *out);
void prefixes_fini(struct prefixes *prefixes);

/* Writes the tag of a length-delimited field, and returns a handle. Close the innermost first. */
size_t prefixes_open(struct prefixes *prefixes, uint32_t number);
/* Returns the length of the contents. */
size_t prefixes_close(struct prefixes *prefixes, size_t handle);

/* Call it once, after every prefix is closed. */
void prefixes_widen(struct prefixes *prefixes);
