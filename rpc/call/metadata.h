/* gRPC's reserved header fields, as PROTOCOL-HTTP2.md and http-grpc-status-mapping.md have them. */
#pragma once

#include "rpc/call/status.h"

enum {
    GRPC_TIMEOUT_SIZE = NUMBER_TEXT_SIZE + 1,
    /* A message of ours is cut to this, encoded: by default clients refuse 8 KiB of trailers. */
    GRPC_STATUS_MESSAGE_SIZE = 4096,
};

bool grpc_is_content_type(struct text value);

/* A timeout of over a century reads as a century. */
MUST_USE bool grpc_timeout_parse(struct text value, int64_t *timeout_ns);
/* At most 8 digits, rounded down. The text lives in `storage`. */
struct text grpc_timeout_format(int64_t timeout_ns, char storage[GRPC_TIMEOUT_SIZE]);

/* The head of most replies, which says no more than that they are gRPC. It owns nothing. Whoever
 * makes or receives such a head delivers this very one, so the calls above know it by its address
 * and need not read or copy it. */
extern const struct headers grpc_plain_head;
bool grpc_is_plain_head(const struct headers *head);
/* Trailers that say OK and nothing else. They own nothing, so a copy may be moved and finished. */
extern const struct headers grpc_plain_success;
bool grpc_is_plain_success(const struct headers *trailers);

static inline bool grpc_is_binary_name(struct text name) {
    struct text suffix = TEXT("-bin");
    return name.length >= suffix.length &&
           text_equals(text_after(name, name.length - suffix.length), suffix);
}

/* Whether it is one value in strict base64, with or without padding. */
bool grpc_is_binary_value(struct text text);

/* Adds grpc-status and grpc-message. */
void grpc_add_status(struct headers *trailers, const struct status *status);

/* Sets the code and message from grpc-status and grpc-message. False if there is no grpc-status. */
MUST_USE bool grpc_read_status(const struct headers *trailers, struct status *status);

/* What an HTTP status means when it comes without grpc-status. */
enum rpc_code grpc_code_from_http(unsigned http_status);
