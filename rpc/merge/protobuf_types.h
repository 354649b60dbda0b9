/* How a merge sees protobuf's field types. A wrapper such as Int64Value counts as its value, with
 * presence. A Timestamp or a Duration counts as a number. Private to rpc/merge/. */
#pragma once

#include "rpc/merge/format.h"
#include "rpc/protobuf/scalar.h"

/* Returns the field that holds a wrapper's value, or else `field`. */
static inline const struct proto_field *protobuf_unwrap(const struct proto_field *field) {
    const struct proto_message *type = field->message;
    return type && type->well_known == PROTO_WRAPPER && !type->fields->is_repeated ? type->fields
                                                                                   : field;
}

static inline bool protobuf_is_time(const struct proto_field *field) {
    return field->message && (field->message->well_known == PROTO_TIMESTAMP ||
                              field->message->well_known == PROTO_DURATION);
}

/* These two describe one value of the field, even if it is repeated. An enum is not a number. */
static inline bool protobuf_is_number(const struct proto_field *field) {
    return scalar_traits[protobuf_unwrap(field)->type].kind != SCALAR_OTHER ||
           protobuf_is_time(field);
}

/* Returns VALUE_ABSENT for an ordinary message. */
static inline enum value_kind protobuf_value_kind(const struct proto_field *field) {
    enum proto_type type = protobuf_unwrap(field)->type;
    if (type == PROTO_ENUM || protobuf_is_number(field))
        return VALUE_NUMBER;
    if (type == PROTO_STRING || type == PROTO_BYTES)
        return VALUE_TEXT;
    return type == PROTO_BOOL ? VALUE_BOOLEAN : VALUE_ABSENT;
}

/* Each entry of such a map is merged as a singular number of its own, as it is in JSON. */
static inline bool protobuf_is_number_map(const struct proto_field *field) {
    return field->is_map && scalar_traits[field->message->fields[1].type].kind != SCALAR_OTHER;
}
