#include "rpc/transport/http2/reset_limiter.h"

#include <stdlib.h>

enum {
    PROMPT_RESETS = 16,
    DELAY_MS = 20,
    LONGEST_ACK_MS = 1000,
    OVER_LIMIT_DELAY_MS = 1000,
    /* Longer than any server remembers a reset. */
    COUNT_EXPIRY_MS = 31000,
};

static struct loop *loop_of(const struct reset_limiter *limiter) {
    return limiter->session->socket->loop;
}

uint32_t reset_limiter_headroom(struct reset_limiter *limiter) {
    if (limiter->sent &&
        loop_recent(loop_of(limiter)) - limiter->sent_ns >= COUNT_EXPIRY_MS * MILLISECOND)
        limiter->sent = 0;
    return limiter->sent < limiter->limit ? limiter->limit - limiter->sent : 0;
}

static void count_reset(struct reset_limiter *limiter) {
    limiter->sent++;
    limiter->sent_ns = loop_recent(loop_of(limiter));
}

static void schedule(struct reset_limiter *limiter) {
    int64_t delay_ms = reset_limiter_headroom(limiter) ? DELAY_MS : OVER_LIMIT_DELAY_MS;
    if (limiter->count && !timer_is_running(&limiter->timer))
        timer_start_in(&limiter->timer, loop_of(limiter), delay_ms * MILLISECOND);
}

/* Resets the announced streams up to the limit, or all streams if overdue. Forgets closed ones. */
static void send_delayed(struct reset_limiter *limiter, bool is_overdue) {
    size_t kept = 0;
    for (size_t i = 0; i < limiter->count; i++) {
        int32_t id = limiter->ids[i];
        if (!nghttp2_session_find_stream(limiter->session->nghttp2, id))
            continue;
        if (!is_overdue && (i >= limiter->announced || !reset_limiter_headroom(limiter))) {
            limiter->ids[kept++] = id;
            continue;
        }
        count_reset(limiter);
        http2_session_reset(limiter->session, id, NGHTTP2_CANCEL);
    }
    limiter->count = kept;
    limiter->announced = 0;
    timer_stop(&limiter->timer);
}

void reset_limiter_note_settings_ack(struct reset_limiter *limiter) {
    if (!limiter->announced)
        return;
    send_delayed(limiter, false);
    schedule(limiter);
}

static void on_due(struct timer *timer) {
    struct reset_limiter *limiter = CONTAINER_OF(timer, struct reset_limiter, timer);
    struct http2_session *session = limiter->session;
    send_delayed(limiter, !reset_limiter_headroom(limiter));
    if (!limiter->count || !reset_limiter_headroom(limiter)) {
        schedule(limiter);
        return;
    }
    limiter->announced = limiter->count;
    http2_session_submitted(session, nghttp2_submit_settings(session->nghttp2, 0, NULL, 0));
    timer_start_in(timer, loop_of(limiter), LONGEST_ACK_MS * MILLISECOND);
}

/* Returns false when memory runs out. */
static bool postpone(struct reset_limiter *limiter, int32_t id) {
    if (limiter->count == limiter->capacity) {
        size_t capacity = size_max(2 * limiter->capacity, PROMPT_RESETS);
        int32_t *ids = reallocarray(limiter->ids, capacity, sizeof *ids);
        if (!ids)
            return false;
        limiter->ids = ids;
        limiter->capacity = capacity;
    }
    limiter->ids[limiter->count++] = id;
    schedule(limiter);
    return true;
}

/* Only a reset makes nghttp2 drop its pointers to a stream's queued output. */
static bool has_submitted_output(const struct http2_stream *stream) {
    return stream->state != HTTP2_OUTPUT_IDLE &&
           nghttp2_session_get_stream_local_close(stream->session->nghttp2, stream->id) != 1;
}

void reset_limiter_cancel(struct reset_limiter *limiter, struct http2_stream *stream,
                          bool is_urgent) {
    /* nghttp2 drops a head that is still queued, and sends nothing. */
    if (stream->state != HTTP2_OUTPUT_HEAD) {
        bool is_prompt =
            reset_limiter_headroom(limiter) && (is_urgent || limiter->sent < PROMPT_RESETS);
        if (!is_prompt && !has_submitted_output(stream) && postpone(limiter, stream->id))
            return;
        count_reset(limiter);
    }
    http2_stream_reset(stream, NGHTTP2_CANCEL);
}

void reset_limiter_init(struct reset_limiter *limiter, struct http2_session *session,
                        uint32_t limit) {
    *limiter = (struct reset_limiter){.limit = limit, .session = session, .timer.on_due = on_due};
}

void reset_limiter_fini(struct reset_limiter *limiter) {
    timer_stop(&limiter->timer);
    free(limiter->ids);
}
