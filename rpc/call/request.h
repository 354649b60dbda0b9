/* The head of a request, checked and indexed. A front end owns it; calls borrow it, and may copy
 * the struct, without ever finishing the copy, to lend one with another deadline. */
#pragma once

#include "rpc/call/request_stats.h"
#include "rpc/call/status.h"
#include "rpc/loop/loop.h"

struct request;

/* Embedded by whoever must know how a client's request ended. */
struct request_observer {
    /* Once, when its call is done. That call is freed later in the same turn. */
    void (*on_done)(struct request_observer *observer, const struct request *request,
                    const struct status *status);
};

struct downstream_info;
struct call_usage;

/* Stands for a bearer token: see gateway/config/tokens.h. */
struct token_digest {
    uint8_t bytes[16];
};

struct request {
    struct request_observer *observer; /* A service may set it, when it opens the call. */
    struct headers headers; /* To forward. grpc-timeout is not among them: see `deadline_ns`. */
    /* The body's, which are set before the half-close. NULL for a derived request or our own. */
    const struct headers *trailers;
    const struct codec *codec; /* The protocol of a client's request. Otherwise NULL. */
    struct text method, host;
    struct text path; /* Without its query. */
    int64_t arrival_ns;
    int64_t deadline_ns; /* Or NEVER. */
    /* Who pays for all that is held for it, and how its client is doing. Both are NULL for a
     * request of the gateway's own, and last as long as the request. */
    struct budget_account *account;
    struct call_usage *usage;
    size_t charge; /* Taken from the budget, for its headers. */
    /* NULL for a request of the gateway's own. Usable only until the client's call has ended. */
    const struct downstream_info *downstream;
    struct token_digest consumed_token; /* Which is no longer among the headers. */
    bool has_consumed_token;
    bool is_grpc;
    bool is_from_browser;   /* It has an Origin header. */
    bool has_encoded_slash; /* In its path. */
    bool is_bodyless;       /* The head was the whole request. The call is still half-closed. */
    bool expects_continue;
    struct request_stats *stats; /* Those of the request that request_init made. */
    struct request_stats own_stats;
};

/* Takes a head in HTTP/2's form. A failure is the status to refuse the request with; the request
 * is then still fit to choose the form of that refusal, and must still be finished. */
MUST_USE struct status request_init(struct request *request, struct headers head, struct loop *loop,
                                    bool is_bodyless, struct call_usage *usage);

/* A gRPC request to `path`, made on behalf of `parent`: with its metadata, then `extra` unless that
 * is NULL, and its deadline and credentials. A failure is as for request_init. */
MUST_USE struct status request_derive(struct request *request, const struct request *parent,
                                      struct text path, const struct headers *extra);

void request_fini(struct request *request);

/* As much of the path as an error message should quote. */
static inline struct text request_quoted_path(const struct request *request) {
    return text_clip(request->path, 200);
}

/* The status for a host that authority_parse has refused with `fault`. */
struct status request_refuse_host(struct text host, const char *fault);

/* Replaces a field, before the request has been lent. False when memory runs out. */
MUST_USE bool request_set_header(struct request *request, struct text name, struct text value);

/* Before a request is lent to a gRPC server. The C core closes its whole connection for a -bin
 * field that is not one value in base64. So a list becomes a field for each value, within
 * `header_size`, and anything else is refused. */
MUST_USE struct status request_tidy_binary_headers(struct request *request, size_t header_size);

/* Brings the deadline forward to `timeout_ns` after the arrival, if that is sooner. */
void request_limit_time(struct request *request, int64_t timeout_ns);
