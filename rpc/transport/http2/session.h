/* What both ends of an HTTP/2 connection share: nghttp2 on a socket, header blocks, and streams
 * with an output queue. Private to rpc/http2/, which is the only place that calls nghttp2.
 *
 * Frames are only queued here, and are serialised when the socket flushes. So any function but
 * receive and produce may be called from inside a role's callback. */
#pragma once

#include "rpc/net/socket.h"
#include "rpc/transport/http2/messaging.h"

#include <nghttp2/nghttp2.h>

/* What a frame with headers or data, either way, adds to a client's allowance. */
enum { HTTP2_FRAME_EARNINGS = 4 };
enum { HTTP2_FRAME_HEAD_SIZE = 9, HTTP2_RECENT_STREAMS = 8 };

/* Embedded by a role. A zeroed stream is detached, and its output can be filled already. */
struct http2_stream {
    struct http2_session *session; /* NULL while detached. */
    struct link link;
    int32_t id;
    struct buffer output;
    struct headers trailers;
    size_t uncredited; /* Input that has moved on, not yet reported to nghttp2. */
    enum http2_output {
        HTTP2_OUTPUT_HEAD,    /* The head has to go first. */
        HTTP2_OUTPUT_IDLE,    /* nghttp2 has nothing of ours. */
        HTTP2_OUTPUT_SENDING, /* nghttp2 will draw on `output` until that is empty. */
        HTTP2_OUTPUT_ENDED,   /* END_STREAM, or a reset, is queued or sent. */
    } state;
    bool has_all_output, has_all_input;
    bool is_malformed; /* Its input is, and is dropped from then on. */
    /* Its reply is an HTTP error, at which curl ends a request short of its content-length. The
     * reply goes on, and the role is not told of such an end. */
    bool may_end_short;
    struct http2_message input;
};

/* A header block as it arrived. A role may take `fields`. */
struct http2_block {
    int32_t stream_id;
    struct headers fields;
    size_t size;
    bool is_too_large; /* Then `fields` has only some of them. */
    bool is_last;
    struct http2_message message; /* For the stream that a new request is to have. */
};

/* How a server and a client differ. */
struct http2_role {
    /* `stream` is NULL for a new request. */
    void (*on_block)(struct http2_session *session, struct http2_stream *stream,
                     struct http2_block *block);
    void (*on_data)(struct http2_stream *stream, struct slice data);
    /* For a client only: a frame for this stream is among the next few. */
    void (*on_approach)(struct http2_stream *stream);
    /* A DATA frame ended the input. */
    void (*on_input_end)(struct http2_stream *stream);
    /* For a client only. */
    void (*on_head_sent)(struct http2_stream *stream);
    /* For a server only: the whole reply has gone, and the request has not ended. Only now can the
     * stream be reset: a reset that was queued earlier would overtake the reply. */
    void (*on_early_reply)(struct http2_stream *stream);
    /* That many bytes of `output` went to the socket. */
    void (*on_sent)(struct http2_stream *stream, size_t length);
    /* `stream` has just been detached; or is NULL, if it was so already. */
    void (*on_close)(struct http2_session *session, struct http2_stream *stream, uint32_t error);
    /* The connection is over, and `stream` has just been detached. */
    void (*on_lost)(struct http2_session *session, struct http2_stream *stream);
    /* Any frame that is not HEADERS or DATA. */
    void (*on_control)(struct http2_session *session, const nghttp2_frame *frame);
    /* A reset is queued, because the input is no HTTP message. May be NULL. */
    void (*on_malformed)(struct http2_stream *stream, const char *fault);
    /* We reset a stream because the peer broke the protocol on it. May be NULL. */
    void (*on_stream_error)(struct http2_session *session);
    bool is_server;
};

/* Tracks the frame headers in the input, ahead of nghttp2. It validates nothing. */
struct http2_scanner {
    size_t skip; /* Bytes before the next head: at first, those of a client's preface. */
    uint8_t head[HTTP2_FRAME_HEAD_SIZE];
    uint8_t head_length;

    /* Of the latest head. */
    uint8_t type, flags;
    int32_t stream_id;
};

struct http2_session {
    const struct http2_role *role;
    struct socket *socket;
    nghttp2_session *nghttp2;
    struct list streams;
    /* By id. Each frame needs its stream several times, and nghttp2 would hash for it each time. */
    struct http2_stream *recent[HTTP2_RECENT_STREAMS];
    size_t header_size;
    uint32_t fault;          /* The error code with which we ended the connection, or zero. */
    int32_t last_stream_id;  /* The highest that the peer has opened. */
    int32_t last_ignored_id; /* Frames may be in flight for closed streams up to this one. */

    struct http2_scanner scanner;
    /* How many more frames that carry nothing a client may send: see intake.c. */
    int64_t allowance, allowance_renewed_ns;

    /* Only meaningful while receiving. */
    struct http2_block block;
    size_t expected_footprint; /* Of the next request's head, going by the last. */
    struct chunk *input_chunk;
    size_t received;
};

/* `max_streams` is what a server announces. On failure, still call http2_session_fini. */
MUST_USE bool http2_session_init(struct http2_session *session, const struct http2_role *role,
                                 struct socket *socket, size_t header_size, uint32_t max_streams);
/* Fires on_lost for each attached stream. */
void http2_session_fini(struct http2_session *session);

static inline struct http2_stream **http2_session_recent(struct http2_session *session,
                                                         int32_t id) {
    return &session->recent[(uint32_t)id / 2 % HTTP2_RECENT_STREAMS];
}

/* The attached stream with that id, or NULL. */
static inline struct http2_stream *http2_session_find(struct http2_session *session, int32_t id) {
    struct http2_stream **recent = http2_session_recent(session, id);
    if (!*recent || (*recent)->id != id)
        *recent = nghttp2_session_get_stream_user_data(session->nghttp2, id);
    return *recent;
}

/* A connection with few calls has usually left the cache between them. nghttp2 would miss it a line
 * at a time; this sends for all of it at once. */
static inline void http2_session_warm(const struct http2_session *session) {
    enum { FEW_STREAMS = 2, NGHTTP2_SESSION_SIZE = 3 << 10 };
    if (session->streams.length <= FEW_STREAMS)
        prefetch(session->nghttp2, NGHTTP2_SESSION_SIZE);
}

/* Takes a few frames' worth of `data`. */
void http2_session_receive(struct http2_session *session, struct slice *data);
/* Whether the input so far ends inside a header block. */
bool http2_session_is_in_block(const struct http2_session *session);
/* For intake.c: gives bytes to nghttp2. */
void http2_session_feed(struct http2_session *session, struct slice data);
/* Finishes the socket, too, once the session has nothing left to do. */
void http2_session_produce(struct http2_session *session);

/* Sends GOAWAY with `error`, and ends the connection. */
void http2_session_fail(struct http2_session *session, uint32_t error);
/* The same, without waiting for a peer that may not be reading. Not from a role's callback. */
void http2_session_abandon(struct http2_session *session, uint32_t error);

/* Takes the result of queueing a frame: wakes the socket, or closes it if memory ran out. */
void http2_session_submitted(struct http2_session *session, int result);

/* Queues a header block, and `extra` after it if that is not NULL. A `stream_id` of -1 opens a
 * stream for `stream`. With a `stream`, `block` is not copied: it must last until it has been sent,
 * or the stream reset or lost.
 * Returns what nghttp2_submit_headers does. */
int32_t http2_session_submit_block(struct http2_session *session, int32_t stream_id,
                                   const struct headers *block, const struct header *extra,
                                   bool is_last, struct http2_stream *stream);

void http2_stream_attach(struct http2_stream *stream, struct http2_session *session, int32_t id);

/* Forgets the session and drops the output. nghttp2 must have closed the stream, or be about to. */
void http2_stream_detach(struct http2_stream *stream);

/* Queues RST_STREAM, ahead of any output. The stream stays attached until that has gone. */
void http2_stream_reset(struct http2_stream *stream, uint32_t error);

/* False when memory or the budget runs out. */
MUST_USE bool http2_stream_write(struct http2_stream *stream, struct slice data);

/* Ends the output, after what is queued. Takes `trailers`, which may be empty. */
void http2_stream_end(struct http2_stream *stream, struct headers trailers);

/* Opens the stream's window by that much. */
void http2_stream_credit(struct http2_stream *stream, size_t length);

/* Hands nghttp2 whatever can go next. */
void http2_stream_pump(struct http2_stream *stream);

/* nghttp2's send_data_callback. */
int http2_stream_send_frame(nghttp2_session *nghttp2, nghttp2_frame *frame,
                            const uint8_t *frame_head, size_t length, nghttp2_data_source *source,
                            void *session);
