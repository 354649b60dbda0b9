/* One field of a field_set, and the readers that fill it in. Private to rpc/fields/. */
#pragma once

#include "rpc/fields/field_set.h"
#include "rpc/protobuf/json/error.h"
#include "rpc/protobuf/json/number.h"

/* One name of a path. The descriptors are NULL if the message's type is not known. */
struct field_step {
    struct text name;
    const struct proto_message *parent;
    const struct proto_field *descriptor;
};

struct field {
    char path[FIELD_PATH_LENGTH + 1];
    struct field_step steps[FIELD_PATH_DEPTH];
    size_t step_count; /* Zero if the message's type has no such field. */

    /* A reader's progress. */
    size_t depth;    /* How many steps lead to the reader's position. */
    unsigned seen;   /* A bit for each step that the message has given. */
    bool has_parent; /* The message has the object that would hold the field. */

    /* The value. */
    bool is_present, is_number;
    bool is_implicit; /* It is the zero of a field without presence. */
    bool is_doubtful; /* A backend may find a value here, although the reader took none. */
    uint64_t hash;
    size_t length; /* Of `text`. A longer value is cut, to a length that equals no condition. */
    char text[FIELD_VALUE_LENGTH + 1];
};

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is being declared.
#define FIELDS_EACH(name, set) \
    for (struct field *name = (set)->at; (size_t)(name - (set)->at) < (set)->count; name++)
// NOLINTEND(bugprone-macro-parentheses)

/* Returns the step that the field needs from an object at `depth`, or NULL if it needs none. */
static inline const struct field_step *field_step_at(const struct field *field, size_t depth) {
    return field->depth == depth && depth < field->step_count ? &field->steps[depth] : NULL;
}

/* The descriptor of the field itself, or NULL. */
static inline const struct proto_field *field_descriptor(const struct field *field) {
    return field->step_count ? field->steps[field->step_count - 1].descriptor : NULL;
}

/* Call it on entering an object at `depth`, and the second after reading one of its members. */
void fields_enter_object(struct field_set *set, size_t depth);
void fields_leave_member(struct field_set *set, size_t depth);

/* Notes that the message gives the step at `depth`. Fails as ALREADY_EXISTS the second time. */
MUST_USE bool field_see(struct field *field, size_t depth, struct json_error *error);

void field_store_text(struct field *field, struct text text);
/* `token` is the number as it was written. */
void field_store_decimal(struct field *field, const struct decimal *number, struct text token);
/* For a field with a descriptor. `value` is a decoded scalar: see rpc/protobuf/scalar.h. */
void field_store_scalar(struct field *field, uint64_t value);

/* Parses a number, an enum's name, true or false, as a decoded scalar of that field's type. */
MUST_USE bool field_parse_scalar(const struct proto_field *descriptor, struct text text,
                                 uint64_t *value);

/* These return false after setting `error`, to INVALID_ARGUMENT if the message is malformed. */
MUST_USE bool fields_read_json(struct field_set *set, struct text json, struct json_error *error);
MUST_USE bool fields_read_protobuf(struct field_set *set, struct text wire,
                                   struct json_error *error);
