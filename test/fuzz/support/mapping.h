/* Properties of the JSON mapping, which hold for any type. */
#pragma once

#include "test/fuzz/support/fuzz.h"

/* One of the types of test/protobuf/, chosen by the input's first byte. */
const struct proto_message *mapping_take_type(struct text *input);

/* Prints any bytes as that type. If they are a message, the JSON must be one line of UTF-8 that
 * reads back and prints the same again. Returns whether they are. */
bool mapping_check_wire(const struct proto_message *type, struct text wire);

/* Reads any text as that type. If it is accepted, the message must pass mapping_check_wire. */
bool mapping_check_json(const struct proto_message *type, struct text json);
