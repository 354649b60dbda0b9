/* Tells when the calls on a connection to a backend would cost one more call on it. Private to
 * rpc/http2/. */
#pragma once

#include "rpc/transport/http2/client.h"

enum { LARGE_REPLY_SIZE = 64 << 10, HELD_BACK_SIZE = 512 << 10 };

/* Whether a new call would be better off on another connection. */
bool congestion_is_present(struct http2_client *client);

/* For a call that was reset with ENHANCE_YOUR_CALM before its reply began: whether that was a
 * refusal, because of the other calls' replies. */
bool congestion_explains_reset(struct http2_client *client, const struct http2_call *refused);

static inline void congestion_note_data(struct http2_client *client, struct http2_call *call,
                                        size_t length) {
    call->received += length;
    if (call->received - call->credited >= HELD_BACK_SIZE && !call->held_back.list) {
        call->held_back_ns = loop_recent(call->base.call.loop);
        list_append(&client->held_back, &call->held_back);
    }
}

static inline void congestion_note_credit(struct http2_call *call, size_t length) {
    call->credited += length;
    if (call->received - call->credited < LARGE_REPLY_SIZE)
        link_remove(&call->held_back);
}
