/* What the configuration says about an upstream. */
#pragma once

#include "rpc/transport/client.h"
#include "rpc/upstream/request_edits.h"
#include "tls/context.h"

enum protocol { PROTOCOL_GRPC, PROTOCOL_HTTP2, PROTOCOL_HTTP1 };
enum balance { BALANCE_LEAST_REQUEST, BALANCE_ROUND_ROBIN, BALANCE_HASH };

/* How to reach each endpoint. A reload that changes any of it makes new connections. */
struct connection_settings {
    enum protocol protocol;
    int64_t connect_timeout_ns;
    struct client_settings client;
    struct tls_context *tls;     /* Or NULL. A configuration and a backend each hold a reference. */
    struct request_edits *edits; /* Likewise. */
    char server_name[256];       /* With `tls`. It is set for each backend. */
};

static inline bool connection_settings_equal(const struct connection_settings *a,
                                             const struct connection_settings *b) {
    return a->protocol == b->protocol && a->connect_timeout_ns == b->connect_timeout_ns &&
           a->client.header_size == b->client.header_size &&
           a->client.keepalive.interval_ns == b->client.keepalive.interval_ns &&
           a->client.keepalive.timeout_ns == b->client.keepalive.timeout_ns &&
           request_edits_equal(a->edits, b->edits) && tls_context_equals(a->tls, b->tls) &&
           strcmp(a->server_name, b->server_name) == 0;
}

struct ejection_settings {
    size_t failures; /* In a row. Zero never ejects. */
    int64_t time_ns;
};

/* How to choose among the endpoints. */
struct balance_settings {
    enum balance kind;
    struct text hash_header;
    struct ejection_settings ejection;
};
