#include "rpc/transport/http2/congestion.h"

enum {
    HELD_BACK_MS = 100, /* A reader that keeps up is behind for less than this. */
    /* With less of the connection's window than this, the backend is not reading some upload. */
    SCANT_WINDOW = 16 << 10,
    THROUGHPUT_PERIOD_MS = 50,
    PROMPT_REFUSAL_MS = 250,
};

static uint32_t estimate_throughput(struct http2_client *client) {
    int64_t period_ns = THROUGHPUT_PERIOD_MS * MILLISECOND;
    int64_t elapsed_ns = loop_recent(client->base.socket.loop) - client->throughput.start_ns;
    if (elapsed_ns >= period_ns) {
        client->throughput.estimate =
            (uint32_t)(client->throughput.finished * period_ns / elapsed_ns);
        client->throughput.finished = 0;
        client->throughput.start_ns += elapsed_ns;
    }
    return client->throughput.estimate;
}

/* A connection carries no more streams than it could reset at once, unless they are so quick that
 * they would end before their resets were due. */
static bool is_crowded(struct http2_client *client) {
    return client->open_streams >= reset_limiter_headroom(&client->resets) &&
           client->open_streams >= estimate_throughput(client);
}

/* The backend holds a reply that we do not read, or an upload that it does not. */
static bool is_blocked(struct http2_client *client) {
    struct link *oldest = client->held_back.first;
    if (oldest && loop_recent(client->base.socket.loop) -
                          CONTAINER_OF(oldest, struct http2_call, held_back)->held_back_ns >=
                      HELD_BACK_MS * MILLISECOND)
        return true;
    return client->open_streams &&
           nghttp2_session_get_remote_window_size(client->session.nghttp2) < SCANT_WINDOW;
}

bool congestion_is_present(struct http2_client *client) {
    return is_crowded(client) || is_blocked(client);
}

/* Node counts the replies that it has yet to send against a connection's memory. Once that is
 * spent, it resets each new stream with ENHANCE_YOUR_CALM, before any handler sees it. Other
 * servers send that code to calls that have run, as the gRPC C core does when it is short of
 * memory. So it is a refusal only from Node, at once, and beside a reply that is held back, or that
 * has just begun and may be large. */
bool congestion_explains_reset(struct http2_client *client, const struct http2_call *refused) {
    int64_t age_ns = loop_recent(refused->base.call.loop) - refused->opened_ns;
    if (!client->may_be_node || age_ns > PROMPT_REFUSAL_MS * MILLISECOND)
        return false;
    for (struct link *link = client->session.streams.first; link && !client->is_out_of_memory;
         link = link->next) {
        const struct http2_call *other = CONTAINER_OF(link, struct http2_call, stream.link);
        bool has_just_begun = (int32_t)(other->heads - refused->heads) > 0;
        client->is_out_of_memory =
            other->base.http_status &&
            (has_just_begun || other->received - other->credited >= LARGE_REPLY_SIZE);
    }
    return client->is_out_of_memory;
}
