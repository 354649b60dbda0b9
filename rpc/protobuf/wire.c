#include "rpc/protobuf/wire.h"

#include <endian.h>

static const char CUT_SHORT[] = "the message is cut short";

static bool fail(struct wire_reader *reader, const char *error) {
    reader->rest.length = 0;
    reader->error = error;
    return false;
}

static struct text take(struct wire_reader *reader, size_t length) {
    struct text taken = {reader->rest.data, length};
    reader->rest = (struct text){taken.data + length, reader->rest.length - length};
    return taken;
}

static inline bool read_varint(struct wire_reader *reader, uint64_t *out) {
    size_t limit = size_min(reader->rest.length, WIRE_MAX_VARINT_SIZE);
    uint64_t value = 0;
    for (size_t i = 0; i < limit; i++) {
        uint64_t byte = (uint8_t)reader->rest.data[i];
        value |= (byte & 0x7f) << (7 * i);
        if (byte < 0x80) {
            take(reader, i + 1);
            *out = value;
            return true;
        }
    }
    return fail(reader, limit < WIRE_MAX_VARINT_SIZE ? CUT_SHORT : "a varint is too long");
}

static inline bool read_fixed(struct wire_reader *reader, size_t size, uint64_t *out) {
    if (reader->rest.length < size)
        return fail(reader, CUT_SHORT);
    uint64_t value = 0;
    memcpy(&value, take(reader, size).data, size);
    *out = le64toh(value);
    return true;
}

bool wire_read_value(struct wire_reader *reader, enum wire_type type, uint64_t *value) {
    if (type == WIRE_VARINT)
        return read_varint(reader, value);
    return type == WIRE_FIXED32 ? read_fixed(reader, 4, value) : read_fixed(reader, 8, value);
}

/* Reads a tag and its value. The start and the end of a group are separate tokens. */
static inline bool read_token(struct wire_reader *reader, struct wire_field *field) {
    uint64_t tag, length;
    if (!read_varint(reader, &tag))
        return false;
    if (tag < 8 || tag >> 3 > WIRE_MAX_FIELD_NUMBER)
        return fail(reader, "a field number is out of range");
    *field = (struct wire_field){.number = (uint32_t)(tag >> 3), .type = (enum wire_type)(tag & 7)};
    switch (field->type) {
    case WIRE_VARINT:
    case WIRE_FIXED64:
    case WIRE_FIXED32:
        return wire_read_value(reader, field->type, &field->value);
    case WIRE_BYTES:
        if (!read_varint(reader, &length))
            return false;
        if (length > reader->rest.length)
            return fail(reader, CUT_SHORT);
        field->bytes = take(reader, length);
        return true;
    case WIRE_GROUP:
    case WIRE_GROUP_END:
        return true;
    }
    return fail(reader, "a wire type is unknown");
}

OUT_OF_LINE static bool read_group(struct wire_reader *reader, struct wire_field *group) {
    uint32_t open[WIRE_MAX_DEPTH] = {group->number};
    group->bytes.data = reader->rest.data;
    for (size_t depth = 1; depth;) {
        struct wire_field token;
        group->bytes.length = (size_t)(reader->rest.data - group->bytes.data);
        if (!read_token(reader, &token))
            return false;
        if (token.type == WIRE_GROUP_END && open[--depth] != token.number)
            return fail(reader, "a group ends with another's number");
        if (token.type == WIRE_GROUP) {
            if (depth == WIRE_MAX_DEPTH)
                return fail(reader, "groups are nested too deeply");
            open[depth++] = token.number;
        }
    }
    return true;
}

bool wire_next_general(struct wire_reader *reader, struct wire_field *field) {
    if (!read_token(reader, field))
        return false;
    if (field->type == WIRE_GROUP_END)
        return fail(reader, "a group ends that never began");
    return field->type != WIRE_GROUP || read_group(reader, field);
}

void wire_write_value(struct string *out, enum wire_type type, uint64_t value) {
    uint64_t bytes = htole64(value);
    if (type == WIRE_VARINT)
        wire_write_varint(out, value);
    else if (type == WIRE_FIXED32)
        output_text(out, (struct text){(const char *)&bytes, 4});
    else
        output_text(out, (struct text){(const char *)&bytes, 8});
}

void wire_add_varint(struct string *out, uint32_t number, uint64_t value) {
    wire_write_tag(out, number, WIRE_VARINT);
    wire_write_varint(out, value);
}

void wire_add_length(struct string *out, uint32_t number, size_t length) {
    wire_write_tag(out, number, WIRE_BYTES);
    wire_write_varint(out, length);
}

void wire_add_bytes(struct string *out, uint32_t number, struct text bytes) {
    wire_add_length(out, number, bytes.length);
    output_text(out, bytes);
}

size_t wire_begin(struct string *out, uint32_t number) {
    wire_add_length(out, number, 0);
    return out->length;
}

void wire_end(struct string *out, size_t mark) {
    size_t length = out->length - mark, growth = wire_varint_size(length) - 1;
    if (!string_extend(out, growth))
        return;
    if (growth)
        memmove(out->data + mark + growth, out->data + mark, length);
    wire_put_varint(out->data + mark - 1, length);
}

bool wire_next_bytes(struct wire_reader *reader, uint32_t number, struct text *bytes) {
    for (struct wire_field field; wire_next(reader, &field);) {
        if (field.number == number && field.type == WIRE_BYTES) {
            *bytes = field.bytes;
            return true;
        }
    }
    return false;
}

struct text wire_find_bytes(struct text message, uint32_t number) {
    struct text found = {0};
    for (struct wire_reader reader = {.rest = message}; wire_next_bytes(&reader, number, &found);)
        continue;
    return found;
}
