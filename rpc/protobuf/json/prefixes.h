/* The length prefixes of nested fields, which come before contents that are not yet written.
 *
 * Each gets one byte at first. Those that need more are widened together at the end, so a byte
 * moves once at most, however deep it lies. Until then the string is not a valid message. */
#pragma once

#include "rpc/protobuf/scratch.h"
#include "rpc/protobuf/wire.h"

struct prefixes {
    struct string *out;   /* Borrowed. A lack of memory here breaks it. */
    struct scratch marks; /* Those that are open or too narrow, in order of position. */
    size_t growth;        /* What widening will add. */
};

void prefixes_init(struct prefixes *prefixes, struct string *out);
void prefixes_fini(struct prefixes *prefixes);

/* Writes the tag of a length-delimited field, and returns a handle. Close the innermost first. */
size_t prefixes_open(struct prefixes *prefixes, uint32_t number);
/* Returns the length of the contents. */
size_t prefixes_close(struct prefixes *prefixes, size_t handle);

/* Call it once, when all are closed. */
void prefixes_widen(struct prefixes *prefixes);
