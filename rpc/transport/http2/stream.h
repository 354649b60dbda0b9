/* Sending on one HTTP/2 stream, and crediting what it received. Private to rpc/http2/.
 *
 * A DATA source is lent to nghttp2 only while there are bytes to send. A standing one would hold
 * trailers back whenever the peer's window happened to be exactly empty. */
#pragma once

#include "rpc/transport/http2/session.h"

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
