/* Reads the requests of the gateway's own services, and reports errors as statuses. */
#pragma once

#include "rpc/call/status.h"
#include "rpc/protobuf/wire.h"

/* Returns INVALID_ARGUMENT if the reader has failed, and otherwise OK. */
struct status reader_status(const struct wire_reader *reader);

/* Works as wire_next does, but fails the reader if a field in `strings`, a bit mask of field
 * numbers, is not UTF-8. Such fields are quoted in errors that other callers may see. */
MUST_USE bool message_next(struct wire_reader *reader, struct wire_field *field, unsigned strings);

/* Finds the last string or bytes field with `number`. Fails if the message is malformed. */
MUST_USE struct status message_find_bytes(struct text message, uint32_t number, struct text *out);
