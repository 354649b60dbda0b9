/* An upstream's settings for connections and load balancing. */
#pragma once

#include "rpc/transport/client.h"
#include "rpc/upstream/request_edits.h"
#include "tls/context.h"

enum protocol { PROTOCOL_GRPC, PROTOCOL_HTTP2, PROTOCOL_HTTP1 };
enum balance { BALANCE_LEAST_REQUEST, BALANCE_ROUND_ROBIN, BALANCE_HASH };

/* How to connect to an endpoint. A reload that changes any field makes new connections. */
struct connection_settings {
    enum protocol protocol;
    int64_t connect_timeout_ns;
    struct client_settings client;
    /* The next two may be NULL. The configuration and each endpoint own a reference to each. */
    struct tls_context *tls;
    struct request_edits *edits;
    char server_name[256]; /* Used with `tls`. Each endpoint has its own. */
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
    size_t failures; /* Consecutive failures. Zero disables ejection. */
    int64_t time_ns;
};

/* How to choose among the endpoints. */
struct balance_settings {
    enum balance kind;
    int64_t
        spill_ns; /* How long a hashed call waits for only its own endpoint. Zero is for ever. */
    struct ejection_settings ejection;
};
