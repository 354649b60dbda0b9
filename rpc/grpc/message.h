/* gRPC's length-prefixed messages, for the places that need whole ones. Proxying does not. */
#pragma once

#include "rpc/call/framing.h"
#include "rpc/call/status.h"

/* What a reader can inflate, as a value for grpc-accept-encoding. */
#define GRPC_READABLE_ENCODINGS "identity,deflate,gzip"

enum grpc_encoding {
    GRPC_ENCODING_NONE,    /* A compressed message is an error. */
    GRPC_ENCODING_ZLIB,    /* gzip or deflate: inflated as it arrives. */
    GRPC_ENCODING_FOREIGN, /* Something else: a compressed message is an error. */
    GRPC_ENCODING_OPAQUE,  /* Whatever it is, leave it compressed. */
};

/* How many compressed bytes to read in one step of a loop. They can grow a thousandfold. */
enum { GRPC_COMPRESSED_STEP_SIZE = 512 };

/* From a head's grpc-encoding. */
enum grpc_encoding grpc_encoding_of(const struct headers *head);

/* Refuses a request in an encoding that a reader cannot inflate, and lists those that it can. */
MUST_USE struct status grpc_check_encoding(const struct headers *head);

/* Assembles messages from a stream of bytes. Zero it, then set the first two fields, and the
 * account and layout of `message`. */
struct grpc_reader {
    size_t message_size; /* The most that one message may have, before and after inflation. */
    enum grpc_encoding encoding;

    struct buffer message; /* Without its prefix. The owner empties it after each one. */
    bool is_compressed;    /* What `message` still is. */

    uint8_t prefix[GRPC_PREFIX_SIZE];
    uint8_t prefix_length;
    uint32_t remaining;
    struct inflater *inflater;
};

enum grpc_read { GRPC_READ_MORE, GRPC_READ_MESSAGE, GRPC_READ_FAILED };

/* Takes bytes from `input`, up to the end of one message. `*failure` is set only on a failure. */
enum grpc_read grpc_reader_read(struct grpc_reader *reader, struct slice *input,
                                struct status *failure);

static inline bool grpc_reader_is_in_message(const struct grpc_reader *reader) {
    return reader->prefix_length > 0;
}

void grpc_reader_fini(struct grpc_reader *reader);

/* The prefix for a message, which lives in `storage`. */
struct slice grpc_prefix(size_t length, bool is_compressed, uint8_t storage[GRPC_PREFIX_SIZE]);
