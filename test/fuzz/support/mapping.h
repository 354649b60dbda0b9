/* Checks properties of the JSON mapping that hold for any type. */
#pragma once

#include "test/fuzz/support/fuzz.h"

/* Returns one of the types of test/protobuf/, chosen by the input's first byte. */
const struct proto_message *mapping_take_type(struct text *input);

/* Prints arbitrary bytes as `type`, and returns true if they are a valid message. The JSON must
 * then be one line of UTF-8 that survives a round trip unchanged. */
bool mapping_check_wire(const struct proto_message *type, struct text wire);

/* Parses arbitrary text as `type`. If it is accepted, the message must pass mapping_check_wire. */
bool mapping_check_json(const struct proto_message *type, struct text json);
