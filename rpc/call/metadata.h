/* gRPC's reserved headers, as its PROTOCOL-HTTP2.md and http-grpc-status-mapping.md define them. */
#pragma once

#include "rpc/call/status.h"

enum {
    GRPC_TIMEOUT_SIZE = NUMBER_TEXT_SIZE + 1,
    /* Limits the gateway's encoded grpc-message. By default, clients refuse 8 KiB of trailers. */
    GRPC_STATUS_MESSAGE_SIZE = 4096,
};

bool grpc_is_content_type(struct text value);

/* Parses grpc-timeout. A timeout of over a century becomes a century. */
MUST_USE bool grpc_timeout_parse(struct text value, int64_t *timeout_ns);
/* Formats grpc-timeout, rounded down to at most 8 digits. The text points into `storage`. */
struct text grpc_timeout_format(int64_t timeout_ns, char storage[GRPC_TIMEOUT_SIZE]);

/* The usual reply head, with only :status 200 and the gRPC content type. It owns no memory. Code
 * that makes or receives an equal head delivers this object instead, so that callers can recognise
 * it by its address without reading or copying it. */
extern const struct headers grpc_plain_head;
bool grpc_is_plain_head(const struct headers *head);
/* Trailers with only grpc-status 0. They own no memory, so headers_fini on a copy is safe. */
extern const struct headers grpc_plain_success;
bool grpc_is_plain_success(const struct headers *trailers);

static inline bool grpc_is_binary_name(struct text name) {
    struct text suffix = TEXT("-bin");
    return name.length >= suffix.length &&
           text_equals(text_after(name, name.length - suffix.length), suffix);
}

/* Whether `text` is a single value in strict base64, with or without padding. */
bool grpc_is_binary_value(struct text text);

/* Adds grpc-status and grpc-message. */
void grpc_add_status(struct headers *trailers, const struct status *status);

/* Reads grpc-status and grpc-message into `status`. Returns false if grpc-status is missing. */
MUST_USE bool grpc_read_status(const struct headers *trailers, struct status *status);

/* Returns the gRPC code for an HTTP status that came without grpc-status. */
enum rpc_code grpc_code_from_http(unsigned http_status);
