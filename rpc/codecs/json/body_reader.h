/* The request side of a transcoder, which converts a JSON body to the messages of a gRPC call. The
 * reader starts that call, half-closes it, and fails it if the JSON is invalid. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/codecs/json/converter.h"
#include "rpc/protobuf/json/splitter.h"

struct body_reader {
    /* Between init and start, the owner may change these, and the parser's `convert`. */
    struct converter parser;
    bool is_stream; /* The body holds any number of messages, not exactly one. */
    bool is_raw;    /* The body is not JSON, so a stream's messages are its pieces as they come. */

    /* The rest is private. */
    struct call *outer; /* The JSON call. */
    struct call *inner; /* The gRPC call, or NULL once it is done. */
    struct json_splitter splitter;
    struct buffer unread; /* Bytes of a stream that are not yet split or credited. */
    struct buffer value;  /* The JSON of the message in progress. */
    /* JSON and protobuf differ in size, so credit cannot be forwarded byte for byte. `outer` is
     * credited at once, unless `inner` has a full window of uncredited bytes. */
    size_t uncredited, pending_credit;
    bool is_reading, has_parsed;
};

convert_fn json_to_request; /* The parser's default. */

/* Copies `settings`, except for `convert` and the callbacks. Borrows both calls. */
void body_reader_init(struct body_reader *reader, const struct converter *settings,
                      struct call *outer, struct call *inner);

/* Call these from the call_ops of `outer`. */
void body_reader_start(struct body_reader *reader);
void body_reader_send(struct body_reader *reader, struct slice data);
void body_reader_read(struct body_reader *reader); /* For half_close. */

/* Call these from the callbacks of `inner`. on_done frees the buffers. Later data is dropped. */
void body_reader_on_credit(struct body_reader *reader, size_t length);
void body_reader_on_done(struct body_reader *reader);
