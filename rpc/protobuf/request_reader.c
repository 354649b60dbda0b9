#include "rpc/protobuf/request_reader.h"

struct status reader_status(const struct wire_reader *reader) {
    return reader->error
               ? status_new(RPC_INVALID_ARGUMENT, "the message is malformed: %s", reader->error)
               : (struct status){0};
}

bool message_next(struct wire_reader *reader, struct wire_field *field, unsigned strings) {
    if (!wire_next(reader, field))
        return false;
    if (field->number >= 32 || !(strings >> field->number & 1) || text_is_utf8(field->bytes))
        return true;
    *reader = (struct wire_reader){.error = "a string is not UTF-8"};
    return false;
}

struct status message_find_bytes(struct text message, uint32_t number, struct text *out) {
    *out = (struct text){0};
    struct wire_reader reader = {.rest = message};
    for (struct text bytes; wire_next_bytes(&reader, number, &bytes);)
        *out = bytes;
    return reader_status(&reader);
}
