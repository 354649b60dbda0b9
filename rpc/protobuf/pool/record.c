#include "rpc/protobuf/pool/record.h"

bool record_read(struct parser *parser, struct text serialized, struct record *record) {
    *record = (struct record){.serialized = serialized};
    struct wire_reader reader = {.rest = serialized};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.number > RECORD_MAX_NUMBER)
            continue;
        if (field.type == WIRE_BYTES) {
            record->at[field.number].text = field.bytes;
            record->at[field.number].text_count++;
        } else if (field.type == WIRE_VARINT) {
            record->at[field.number].number = field.value;
            record->at[field.number].has_number = true;
        }
    }
    return !reader.error ||
           pool_fail(parser->pool, parser->file, "not a valid descriptor: %s", reader.error);
}

bool record_is_printable(struct text text) {
    for (size_t i = 0, length; i < text.length; i += length) {
        length = text_character_length(text_after(text, i));
        if (!length || (uint8_t)text.data[i] < ' ')
            return false;
    }
    return text.length <= POOL_MAX_NAME_LENGTH;
}

bool record_check_name(struct parser *parser, struct text name, bool may_have_dots) {
    bool is_valid =
        (name.length || may_have_dots) && text_is_made_of(name, may_have_dots ? "_." : "_");
    size_t parts = 1;
    for (size_t i = 0; i < name.length; i++)
        parts += name.data[i] == '.';
    if (name.length > POOL_MAX_NAME_LENGTH || parts > POOL_MAX_NAME_PARTS)
        return pool_fail(parser->pool, parser->file, "a name has over %d bytes or %d parts",
                         POOL_MAX_NAME_LENGTH, POOL_MAX_NAME_PARTS);
    struct text shown = record_is_printable(name) ? name : TEXT("?");
    return is_valid ||
           pool_fail(parser->pool, parser->file, "\"%.*s\" is not a valid name", TEXT_ARGS(shown));
}
