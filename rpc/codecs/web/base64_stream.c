#include "rpc/codecs/web/base64_stream.h"

#include "rpc/protobuf/json/base64.h"

static bool is_line_break(char c) {
    return c == '\r' || c == '\n';
}

/* Returns the length of the whole groups that come before any padding or line break. */
static size_t measure_plain_groups(struct text text) {
    size_t length = 0;
    while (length < text.length && text.data[length] != '=' && !is_line_break(text.data[length]))
        length++;
    return length - length % 4;
}

bool base64_stream_end(struct base64_stream *stream, struct string *out) {
    struct text group = {stream->group, stream->length};
    stream->length = 0;
    return base64_decode(out, group);
}

static bool read_character(struct base64_stream *stream, char c, struct string *out) {
    if (!is_line_break(c))
        stream->group[stream->length++] = c;
    return stream->length < sizeof stream->group || base64_stream_end(stream, out);
}

bool base64_stream_read(struct base64_stream *stream, struct text text, struct string *out) {
    bool is_valid = true;
    while (text.length && is_valid) {
        size_t length = stream->length ? 0 : measure_plain_groups(text);
        is_valid = length ? base64_decode(out, (struct text){text.data, length})
                          : read_character(stream, *text.data, out);
        text = text_after(text, size_max(length, 1));
    }
    return is_valid;
}
