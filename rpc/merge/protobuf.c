/* The merge's view of protobuf's wire format. It parses only the messages that it looks into. */
#include "rpc/merge/protobuf.h"

#include <math.h>

enum { NANOS_PER_SECOND = 1000000000, TIME_NANOS = 2, MAP_KEY = 1, MAP_VALUE = 2 };

/* Reading. */

/* Reads the next field of `parent`, and sets `*encoded` to its bytes after the tag. */
static inline bool next_field(struct merger *merger, const struct item *parent, struct text *rest,
                              struct wire_field *field, struct text *encoded) {
    struct wire_reader reader = {.rest = *rest};
    if (!wire_next(&reader, field)) {
        if (reader.error)
            merger_fail(merger, RPC_INTERNAL, "invalid %.*s: %s",
                        TEXT_ARGS(parent->type->full_name), reader.error);
        return false;
    }
    const char *value = rest->data;
    while (*value++ & 0x80) {
    }
    *encoded = (struct text){value, (size_t)(reader.rest.data - value)};
    *rest = reader.rest;
    return true;
}

/* A field with the wrong wire type is unknown, as it is to a parser. */
static bool has_wire_type(const struct proto_field *field, enum wire_type type) {
    return type == scalar_traits[field->type].wire_type ||
           (type == WIRE_BYTES && field->is_repeated && scalar_is_packable(field->type));
}

static enum item_shape shape_of_value(const struct proto_field *field) {
    if (protobuf_is_number(field))
        return ITEM_NUMBER;
    return protobuf_value_kind(field) == VALUE_ABSENT ? ITEM_OBJECT : ITEM_SCALAR;
}

/* An unknown field is a list, because a merge keeps every occurrence of it. */
static inline void make_item(const struct item *parent, const struct proto_field *field,
                             const struct wire_field *found, struct text encoded,
                             struct item *out) {
    bool is_list = !field || field->is_repeated;
    *out = (struct item){.shape = is_list ? ITEM_LIST : shape_of_value(field),
                         .number = found->number,
                         .encoded = encoded,
                         .contents = found->bytes.data ? found->bytes : encoded,
                         .reply = parent->reply,
                         .wire_type = found->type,
                         .field = field,
                         .type = field ? field->message : NULL};
}

static enum match find_member(struct merger *merger, const struct item *object,
                              const struct merge_node *step, struct text *rest, struct item *out) {
    const struct proto_field *wanted = step->field;
    struct wire_field found;
    for (struct text encoded; next_field(merger, object, rest, &found, &encoded);) {
        if (found.number == wanted->number && has_wire_type(wanted, found.type)) {
            make_item(object, wanted, &found, encoded, out);
            return MATCH_FIELD;
        }
        const struct proto_field *other =
            wanted->oneof ? proto_field_by_number(object->type, found.number) : NULL;
        if (other && other->slot == wanted->slot && has_wire_type(other, found.type))
            return MATCH_ONEOF;
    }
    return MATCH_NONE;
}

/* Finds a field of a wrapper, a time or a map entry. If it is missing, `out` has its zero. */
static void find_part(struct merger *merger, const struct item *message, uint32_t number,
                      struct item *out) {
    static const char zeros[8];
    const struct proto_field *field = proto_field_by_number(message->type, number);
    enum wire_type type = scalar_traits[field->type].wire_type;
    struct text zero = {zeros, type == WIRE_FIXED64 ? 8 : type == WIRE_FIXED32 ? 4 : 1};
    struct wire_field missing = {
        .number = number, .type = type, .bytes.data = type == WIRE_BYTES ? zeros : NULL};
    make_item(message, field, &missing, zero, out);
    struct text rest = message->contents;
    while (find_member(merger, message, &(struct merge_node){.field = field}, &rest, out)) {
    }
}

static bool next_member(struct merger *merger, const struct item *object, struct text *rest,
                        struct item *out) {
    struct wire_field found;
    struct text encoded;
    if (!next_field(merger, object, rest, &found, &encoded))
        return false;
    const struct proto_field *field = proto_field_by_number(object->type, found.number);
    make_item(object, field && has_wire_type(field, found.type) ? field : NULL, &found, encoded,
              out);
    if (out->field && protobuf_is_number_map(out->field)) {
        struct item key;
        find_part(merger, out, MAP_KEY, &key);
        out->shape = ITEM_NUMBER;
        out->name = key.contents;
    }
    return merger_is_ok(merger);
}

static bool next_entry(struct merger *merger, const struct item *list, struct text *rest,
                       struct item *out) {
    enum wire_type type = scalar_traits[list->field->type].wire_type;
    bool is_packed = list->wire_type != type;
    if (!rest->data || (is_packed && !rest->length))
        return false;
    *out = *list;
    out->shape = shape_of_value(list->field);
    if (!is_packed) {
        rest->data = NULL;
        return true;
    }
    struct wire_reader reader = {.rest = *rest};
    uint64_t bits;
    if (!wire_read_value(&reader, type, &bits))
        return merger_fail(merger, RPC_INTERNAL, "invalid \"%.*s\": %s",
                           TEXT_ARGS(list->field->name), reader.error);
    out->wire_type = type;
    out->encoded = out->contents = (struct text){rest->data, rest->length - reader.rest.length};
    *rest = reader.rest;
    return true;
}

static void read_scalar(const struct item *item, struct value *out) {
    enum proto_type type = item->field->type;
    struct wire_reader reader = {.rest = item->encoded};
    uint64_t bits = 0;
    *out = (struct value){.kind = protobuf_value_kind(item->field), .is_integer = true};
    if (out->kind == VALUE_TEXT) {
        out->text = item->contents;
        return;
    }
    CHECK(wire_read_value(&reader, item->wire_type, &bits)); /* The field has been read before. */
    bits = scalar_from_wire(type, bits);
    if (scalar_traits[type].kind == SCALAR_UNSIGNED) {
        out->number = bits;
    } else if (scalar_traits[type].kind != SCALAR_REAL) {
        out->number = (int64_t)bits;
    } else {
        out->number = scalar_to_real(type, bits);
        out->is_integer = false;
        out->kind = isnan(out->number) ? VALUE_ABSENT : VALUE_NUMBER;
    }
}

static uint32_t value_number(const struct proto_field *field) {
    return field->is_map ? MAP_VALUE : field->message->fields->number;
}

static void read_value(struct merger *merger, const struct item *item, bool wants_number,
                       struct value *out) {
    if (!item->type) {
        read_scalar(item, out);
        return;
    }
    struct item part;
    find_part(merger, item, value_number(item->field), &part);
    read_scalar(&part, out);
    if (protobuf_is_time(item->field)) {
        struct value nanos;
        find_part(merger, item, TIME_NANOS, &part);
        read_scalar(&part, &nanos);
        out->nanos = (int32_t)nanos.number;
    }
}

static bool open_document(struct merger *merger, struct text document,
                          const struct proto_message *type, struct item *out) {
    *out = (struct item){
        .shape = ITEM_OBJECT, .encoded = document, .contents = document, .type = type};
    return true;
}

/* Writing. */

static void write_item(struct merger *merger, const struct item *item) {
    wire_write_tag(merger->out, item->number, item->wire_type);
    output_text(merger->out, item->encoded);
}

/* A list of numbers is written packed. Any other list, and a whole document, needs no framing. */
static enum wire_type framing_of(const struct item *item) {
    if (item->shape == ITEM_LIST)
        return scalar_is_packable(item->field->type) ? WIRE_BYTES : WIRE_VARINT;
    return item->number ? scalar_traits[item->field->type].wire_type : WIRE_VARINT;
}

static size_t begin(struct merger *merger, const struct item *like) {
    if (framing_of(like) == WIRE_GROUP)
        wire_write_tag(merger->out, like->number, WIRE_GROUP);
    return framing_of(like) == WIRE_BYTES ? wire_begin(merger->out, like->number) : 0;
}

static void write_entry(struct merger *merger, const struct item *list, struct text encoded) {
    if (!scalar_is_packable(list->field->type))
        wire_write_tag(merger->out, list->number, scalar_traits[list->field->type].wire_type);
    output_text(merger->out, encoded);
}

static void end(struct merger *merger, const struct item *like, size_t mark) {
    if (framing_of(like) == WIRE_GROUP)
        wire_write_tag(merger->out, like->number, WIRE_GROUP_END);
    else if (framing_of(like) == WIRE_BYTES)
        wire_end(merger->out, mark);
}

static const char *write_number(struct string *out, const struct proto_field *field, int128 integer,
                                double real) {
    int128 magnitude = integer < 0 ? -integer : integer;
    uint64_t bits;
    if (scalar_traits[field->type].kind == SCALAR_REAL)
        bits = scalar_from_real(field->type, real);
    else if (magnitude > UINT64_MAX ||
             !scalar_from_integer(field->type, integer < 0, (uint64_t)magnitude, &bits))
        return scalar_traits[field->type].name;
    wire_write_tag(out, field->number, scalar_traits[field->type].wire_type);
    scalar_write(out, field->type, bits);
    return NULL;
}

static const char *write_total(struct merger *merger, const struct item *like,
                               const struct total *total) {
    const struct proto_field *field = like->field;
    if (!field->message)
        return write_number(merger->out, field, total->integer, total->real);
    size_t mark = begin(merger, like);
    int128 nanos = total->integer * NANOS_PER_SECOND + total->nanos;
    if (field->is_map) {
        struct item key;
        find_part(merger, like, MAP_KEY, &key);
        write_item(merger, &key);
    }
    const char *overflow =
        write_number(merger->out, proto_field_by_number(field->message, value_number(field)),
                     nanos / NANOS_PER_SECOND, total->real);
    if (protobuf_is_time(field))
        write_number(merger->out, proto_field_by_number(field->message, TIME_NANOS),
                     nanos % NANOS_PER_SECOND, 0);
    end(merger, like, mark);
    return overflow;
}

const struct merge_format protobuf_format = {.is_protobuf = true,
                                             .open = open_document,
                                             .next_member = next_member,
                                             .next_entry = next_entry,
                                             .find_member = find_member,
                                             .read_value = read_value,
                                             .write = write_item,
                                             .begin = begin,
                                             .write_entry = write_entry,
                                             .end = end,
                                             .write_total = write_total};
