/* What the configuration says about an upstream. Immutable, and shared by all reactors. */
#pragma once

#include "rpc/net/resolver.h"

enum protocol { PROTOCOL_GRPC, PROTOCOL_HTTP2 };
enum balance { BALANCE_LEAST_REQUEST, BALANCE_ROUND_ROBIN, BALANCE_HASH };

struct endpoint_settings {
    const char *name; /* As it was written. */
    struct location location;
    struct host *host; /* If `location` has a name. */
};

struct upstream_settings {
    const char *name;
    struct endpoint_settings *endpoints;
    size_t endpoint_count;
    enum protocol protocol;
    enum balance balance;
    struct text hash_header;
    int64_t connect_timeout_ns;
    size_t header_size;
    /* Unless NULL: where any thread notes the time at which it lost a connection to an endpoint. */
    _Atomic int64_t *disconnected_ns;
};
