/* Reads and writes gRPC's length-prefixed messages. Plain proxying does not use this file. */
#pragma once

#include "rpc/call/framing.h"
#include "rpc/call/status.h"

/* The encodings that a grpc_reader can inflate, as a value for grpc-accept-encoding. */
#define GRPC_READABLE_ENCODINGS "identity,deflate,gzip"

enum grpc_encoding {
    GRPC_ENCODING_NONE,        /* A compressed message is an error. */
    GRPC_ENCODING_ZLIB,        /* gzip or deflate, which is inflated as it arrives. */
    GRPC_ENCODING_UNSUPPORTED, /* Any other encoding. A compressed message is an error. */
    GRPC_ENCODING_OPAQUE,      /* Messages stay compressed, whatever their encoding. */
};

/* The compressed bytes to read in one step of a loop. Inflating can grow them 1000 times. */
enum { GRPC_COMPRESSED_STEP_SIZE = 512 };

enum grpc_encoding grpc_encoding_of(const struct headers *head);

/* Rejects a request whose grpc-encoding cannot be inflated. The status lists the supported ones. */
MUST_USE struct status grpc_check_encoding(const struct headers *head);

/* Assembles messages from a stream of bytes. Zero the reader, then set its first two fields, and
 * `account` and `is_contiguous` in `message`. */
struct grpc_reader {
    size_t message_size; /* The size limit of one message, before and after inflation. */
    enum grpc_encoding encoding;

    struct buffer message; /* Excludes the prefix. The owner empties it after each message. */
    bool is_compressed;    /* True if `message` is still compressed. */

    uint8_t prefix[GRPC_PREFIX_SIZE];
    uint8_t prefix_length;
    uint32_t remaining;
    struct inflater *inflater;
};

enum grpc_read { GRPC_READ_MORE, GRPC_READ_MESSAGE, GRPC_READ_FAILED };

/* Consumes `input` up to the end of one message. Sets `*failure` only with GRPC_READ_FAILED. */
enum grpc_read grpc_reader_read(struct grpc_reader *reader, struct slice *input,
                                struct status *failure);

static inline bool grpc_reader_is_in_message(const struct grpc_reader *reader) {
    return reader->prefix_length > 0;
}

void grpc_reader_fini(struct grpc_reader *reader);

/* Writes the prefix of a message into `storage`, and returns a slice of `storage`. */
struct slice grpc_prefix(size_t length, bool is_compressed, uint8_t storage[GRPC_PREFIX_SIZE]);

/* Inflates a whole gzip or deflate message into `out`. Any thread may call this. */
MUST_USE struct status grpc_inflate(struct text compressed, size_t message_size,
                                    struct string *out);
