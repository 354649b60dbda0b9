/* The request side of a transcoder: turns a JSON body into the messages of a gRPC call. It starts
 * that call, half-closes it, and ends it if the JSON is bad. */
#pragma once

#include "rpc/call/call.h"
#include "rpc/codecs/json/converter.h"
#include "rpc/protobuf/json/splitter.h"

struct body_reader {
    struct converter parser;

    /* The rest is private. */
    struct call *outer; /* Whose body it is. */
    struct call *inner; /* NULL once stopped. */
    struct json_splitter splitter;
    struct buffer unread; /* It is not credited yet. */
    struct buffer value;  /* The JSON of the message in progress. */
    /* The two forms of a message differ in size, so credit cannot be passed along byte for byte.
     * It is given at once, unless a window's worth has been sent and not credited. */
    size_t uncredited, pending_credit;
    bool is_stream, is_reading, has_parsed;
};

/* Copies `settings`, whose function and callbacks it sets itself. Borrows both calls. */
void body_reader_init(struct body_reader *reader, const struct converter *settings,
                      struct call *outer, struct call *inner);

/* From the operations of `outer`. */
void body_reader_start(struct body_reader *reader);
void body_reader_send(struct body_reader *reader, struct slice data);
void body_reader_half_close(struct body_reader *reader);

/* From the callbacks of `inner`. After its on_done the reader holds nothing, and ignores the body.
 */
void body_reader_on_credit(struct body_reader *reader, size_t length);
void body_reader_on_done(struct body_reader *reader);
