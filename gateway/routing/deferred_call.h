/* A base for a proxy call that opens its inner call some time after it starts. It holds the
 * request's bytes until then, without credit. The embedder lists these functions in its call_ops,
 * beside those of proxy_call.h. */
#pragma once

#include "rpc/call/proxy_call.h"

struct deferred_call {
    struct proxy_call proxy;
    struct buffer held; /* The embedder sets its account, and finally clears it. */
    bool is_replaying;  /* `held` is being sent to `inner`, so later bytes must queue behind it. */
};

void deferred_call_send(struct call *call, struct slice data);
void deferred_call_half_close(struct call *call);

/* Starts `inner`, whose caller is `proxy.caller`, and sends it the request so far. A NULL `inner`
 * means that memory ran out. */
void deferred_call_proceed(struct deferred_call *deferred, struct call *inner);
