/* Reads a field_set from protobuf's binary format. */
#include "rpc/fields/field.h"
#include "rpc/protobuf/scalar.h"

/* A later member of a oneof clears an earlier one, so another member counts as the field again. */
static bool is_rival(const struct field_step *step, uint32_t number) {
    const struct proto_field *other =
        step->descriptor->has_presence ? proto_field_by_number(step->parent, number) : NULL;
    return other && other->slot == step->descriptor->slot;
}

/* Advances the field's depth if `given` is a message on its path. */
static bool offer(struct field *field, size_t depth, const struct wire_field *given,
                  struct json_error *error) {
    const struct field_step *step = field_step_at(field, depth);
    if (!step)
        return true;
    enum proto_type type = step->descriptor->type;
    if (given->number != step->descriptor->number)
        return !is_rival(step, given->number) || field_see(field, depth, error);
    if (given->type != scalar_traits[type].wire_type)
        field->is_doubtful = true;
    else if (type == PROTO_MESSAGE)
        field->depth++;
    else if (given->type == WIRE_BYTES)
        field_store_text(field, given->bytes);
    else
        field_store_scalar(field, scalar_from_wire(type, given->value));
    return field_see(field, depth, error);
}

static bool read_message(struct field_set *set, struct text wire, size_t depth,
                         struct json_error *error) {
    struct wire_reader reader = {.rest = wire};
    fields_enter_object(set, depth);
    for (struct wire_field given; wire_next(&reader, &given);) {
        bool is_on_a_path = false;
        FIELDS_EACH (field, set) {
            if (!offer(field, depth, &given, error))
                return false;
            is_on_a_path |= field->depth > depth;
        }
        if (is_on_a_path) {
            if (!read_message(set, given.bytes, depth + 1, error))
                return false;
            fields_leave_member(set, depth);
        }
        if (!json_check_progress(error))
            return false;
    }
    return !reader.error || JSON_FAIL(error, "%s", reader.error);
}

bool fields_read_protobuf(struct field_set *set, struct text wire, struct json_error *error) {
    return read_message(set, wire, 0, error);
}
