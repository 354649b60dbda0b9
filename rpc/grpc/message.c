#include "rpc/grpc/message.h"

#include <arpa/inet.h>
#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>

enum { INFLATER_SIZE = 40 << 10, GZIP_OR_ZLIB_WINDOW = 32 + MAX_WBITS };

struct inflater {
    z_stream stream;
    struct budget_account *account;
    bool is_at_stream_end; /* The input so far ends exactly at the end of a compressed stream. */
};

enum grpc_encoding grpc_encoding_of(const struct headers *head) {
    struct text name = headers_find(head, TEXT("grpc-encoding"));
    if (!name.data || text_equals(name, TEXT("identity")))
        return GRPC_ENCODING_NONE;
    bool is_zlib = text_equals(name, TEXT("gzip")) || text_equals(name, TEXT("deflate"));
    return is_zlib ? GRPC_ENCODING_ZLIB : GRPC_ENCODING_UNSUPPORTED;
}

struct status grpc_check_encoding(const struct headers *head) {
    if (grpc_encoding_of(head) != GRPC_ENCODING_UNSUPPORTED)
        return (struct status){0};
    struct text name = text_clip(headers_find(head, TEXT("grpc-encoding")), 100);
    struct status status = status_new(
        RPC_UNIMPLEMENTED, "the gateway cannot read grpc-encoding \"%.*s\"; use gzip or deflate",
        TEXT_ARGS(name));
    headers_add(&status.trailers, TEXT("grpc-accept-encoding"), TEXT(GRPC_READABLE_ENCODINGS));
    return status;
}

struct slice grpc_prefix(size_t length, bool is_compressed, uint8_t storage[GRPC_PREFIX_SIZE]) {
    CHECK(length <= UINT32_MAX);
    uint32_t big_endian = htonl((uint32_t)length);
    storage[0] = is_compressed;
    memcpy(storage + 1, &big_endian, sizeof big_endian);
    return (struct slice){.data = storage, .length = GRPC_PREFIX_SIZE};
}

static struct inflater *inflater_new(struct budget_account *account) {
    if (!budget_take(account, INFLATER_SIZE))
        return NULL;
    struct inflater *inflater = calloc(1, sizeof *inflater);
    if (inflater && inflateInit2(&inflater->stream, GZIP_OR_ZLIB_WINDOW) == Z_OK) {
        inflater->account = account;
        return inflater;
    }
    free(inflater);
    budget_give(account, INFLATER_SIZE);
    return NULL;
}

static void inflater_free(struct inflater *inflater) {
    if (!inflater)
        return;
    inflateEnd(&inflater->stream);
    budget_give(inflater->account, INFLATER_SIZE);
    free(inflater);
}

static bool fail(struct status *failure, struct status status) {
    *failure = status;
    return false;
}

static bool too_large(const struct grpc_reader *reader, struct status *failure) {
    return fail(failure, status_new(RPC_RESOURCE_EXHAUSTED,
                                    "a message exceeds %zu bytes (limits.message_size)",
                                    reader->message_size));
}

static bool append(struct grpc_reader *reader, struct slice part, struct status *failure) {
    if (reader->message.length + part.length > reader->message_size)
        return too_large(reader, failure);
    return buffer_add(&reader->message, part) || fail(failure, status_no_memory());
}

static bool append_inflated(struct grpc_reader *reader, struct slice part, struct status *failure) {
    z_stream *stream = &reader->inflater->stream;
    stream->next_in = part.data;
    stream->avail_in = (uInt)part.length;
    do {
        uint8_t plain[32 << 10];
        if (reader->inflater->is_at_stream_end) /* gzip members may follow one another. */
            inflateReset(stream);
        stream->next_out = plain;
        stream->avail_out = sizeof plain;
        int result = inflate(stream, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return fail(failure, status_new(RPC_INTERNAL, "a compressed message is corrupt: %s",
                                            stream->msg ? stream->msg : zError(result)));
        reader->inflater->is_at_stream_end = result == Z_STREAM_END;
        struct slice inflated = {.data = plain, .length = sizeof plain - stream->avail_out};
        if (!append(reader, inflated, failure))
            return false;
    } while (stream->avail_in || (stream->avail_out == 0 && !reader->inflater->is_at_stream_end));
    return true;
}

static bool begin_message(struct grpc_reader *reader, struct status *failure) {
    if (reader->prefix[0] > 1)
        return fail(failure, status_new(RPC_INTERNAL, "the body is not gRPC: a message starts with "
                                                      "0 or 1, then four bytes of length"));
    reader->remaining = grpc_prefix_length(reader->prefix);
    if (reader->remaining > reader->message_size)
        return too_large(reader, failure);
    reader->is_compressed = reader->prefix[0] && reader->encoding == GRPC_ENCODING_OPAQUE;
    if (!reader->prefix[0] || reader->is_compressed || reader->remaining == 0)
        return true;
    if (reader->encoding != GRPC_ENCODING_ZLIB)
        return fail(failure, status_new(RPC_INTERNAL, "a message is compressed, and grpc-encoding "
                                                      "is neither gzip nor deflate"));
    reader->inflater = inflater_new(reader->message.account);
    return reader->inflater || fail(failure, status_no_memory());
}

static bool end_message(struct grpc_reader *reader, struct status *failure) {
    bool is_valid = !reader->inflater || reader->inflater->is_at_stream_end;
    inflater_free(reader->inflater);
    reader->inflater = NULL;
    reader->prefix_length = 0;
    return is_valid || fail(failure, status_new(RPC_INTERNAL, "a compressed message is cut short"));
}

enum grpc_read grpc_reader_read(struct grpc_reader *reader, struct slice *input,
                                struct status *failure) {
    if (input->length == 0)
        return GRPC_READ_MORE;
    if (reader->prefix_length < GRPC_PREFIX_SIZE) {
        struct slice part = slice_take(input, GRPC_PREFIX_SIZE - (size_t)reader->prefix_length);
        memcpy(reader->prefix + reader->prefix_length, part.data, part.length);
        reader->prefix_length += (uint8_t)part.length;
        if (reader->prefix_length < GRPC_PREFIX_SIZE)
            return GRPC_READ_MORE;
        if (!begin_message(reader, failure))
            return GRPC_READ_FAILED;
    }
    struct slice part = slice_take(input, reader->remaining);
    reader->remaining -= (uint32_t)part.length;
    if (part.length && !(reader->inflater ? append_inflated : append)(reader, part, failure))
        return GRPC_READ_FAILED;
    if (reader->remaining)
        return GRPC_READ_MORE;
    return end_message(reader, failure) ? GRPC_READ_MESSAGE : GRPC_READ_FAILED;
}

void grpc_reader_fini(struct grpc_reader *reader) {
    inflater_free(reader->inflater);
    reader->inflater = NULL;
    buffer_clear(&reader->message);
}

struct status grpc_inflate(struct text compressed, size_t message_size, struct string *out) {
    z_stream stream = {.next_in = (const uint8_t *)compressed.data,
                       .avail_in = (uInt)compressed.length};
    int result = inflateInit2(&stream, GZIP_OR_ZLIB_WINDOW);
    while (result == Z_OK && out->length <= message_size && !out->is_broken) {
        uint8_t plain[32 << 10];
        stream.next_out = plain;
        stream.avail_out = sizeof plain;
        result = inflate(&stream, Z_NO_FLUSH);
        string_add(out, (struct text){(char *)plain, sizeof plain - stream.avail_out});
        if (result == Z_STREAM_END && stream.avail_in) /* gzip members may follow one another. */
            result = inflateReset(&stream);
    }
    struct status status = {0};
    if (out->is_broken || result == Z_MEM_ERROR)
        status = status_no_memory();
    else if (out->length > message_size)
        too_large(&(struct grpc_reader){.message_size = message_size}, &status);
    else if (result != Z_STREAM_END)
        status = status_new(RPC_INTERNAL, "a compressed message is corrupt: %s",
                            stream.msg ? stream.msg : "it is cut short");
    inflateEnd(&stream);
    return status;
}
