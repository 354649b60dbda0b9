#include "rpc/transport/http1/fields.h"

bool http1_is_hop_by_hop(struct text name, struct text connection_options) {
    static const char *const names[] = {
        "connection",       "host", "http2-settings",    "keep-alive",
        "proxy-connection", "te",   "transfer-encoding", "upgrade"};
    for (size_t i = 0; i < LENGTH(names); i++)
        if (text_equals(name, text_of(names[i])))
            return true;
    return text_has_token(connection_options, name);
}

bool http1_is_legal_field(const struct header *field) {
    for (size_t i = 0; i < field->value.length; i++) {
        unsigned char c = (unsigned char)field->value.data[i];
        if ((c < ' ' && c != '\t') || c == 0x7f)
            return false;
    }
    return field->name.length && text_is_made_of(field->name, "!#$%&'*+-.^_`|~");
}

void http1_write_field(struct string *out, struct text name, struct text value) {
    string_add(out, name);
    string_add(out, TEXT(": "));
    string_add(out, value);
    string_add(out, TEXT("\r\n"));
}
