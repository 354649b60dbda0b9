/* The result of a call. A zeroed status is a success. A status owns its message and trailers, and
 * moves by assignment. */
#pragma once

#include "rpc/call/headers.h"

#include <stdarg.h>

/* gRPC's status codes. */
enum rpc_code {
    RPC_OK,
    RPC_CANCELLED,
    RPC_UNKNOWN,
    RPC_INVALID_ARGUMENT,
    RPC_DEADLINE_EXCEEDED,
    RPC_NOT_FOUND,
    RPC_ALREADY_EXISTS,
    RPC_PERMISSION_DENIED,
    RPC_RESOURCE_EXHAUSTED,
    RPC_FAILED_PRECONDITION,
    RPC_ABORTED,
    RPC_OUT_OF_RANGE,
    RPC_UNIMPLEMENTED,
    RPC_INTERNAL,
    RPC_UNAVAILABLE,
    RPC_DATA_LOSS,
    RPC_UNAUTHENTICATED,
    RPC_CODE_COUNT,
};

/* Whether a failed call is known not to have run, and so may be sent again. */
enum replay {
    REPLAY_UNSAFE,  /* The backend may have started the call. */
    REPLAY_REFUSED, /* The backend refused the stream. */
    REPLAY_UNSENT,  /* Never sent, or the connection closed before the backend took the call. */
};

struct status {
    enum rpc_code code;
    enum replay replay;
    char *message;        /* Plain text, or NULL. */
    const char *endpoint; /* The endpoint that was called, or NULL. Valid for this loop turn. */
    struct headers trailers;
    /* True if the status came from a backend. `trailers` is then the backend's last header block,
     * unchanged, and includes :status if no head came before. If false, the gateway made the
     * status, and `trailers` holds only the metadata to send with it. */
    bool is_relayed;
    uint16_t http_status; /* Overrides the code's usual HTTP status, unless it is zero. */
};

COLD PRINTF_LIKE(2) struct status status_new(enum rpc_code code, const char *format, ...);
struct status status_from_arguments(enum rpc_code code, const char *format, va_list arguments);
/* Returns RESOURCE_EXHAUSTED, for a failed allocation or a full budget. */
COLD struct status status_no_memory(void);
/* Returns INVALID_ARGUMENT with the message: WHAT "VALUE" WHY. A long value is shortened. */
COLD struct status status_invalid(const char *what, struct text value, const char *why);
void status_fini(struct status *status);

/* Returns the status, and leaves a success in its place. */
static inline struct status status_take(struct status *status) {
    struct status taken = *status;
    *status = (struct status){0};
    return taken;
}

/* Frees `status` and puts `replacement` in its place, with the same endpoint. */
static inline void status_replace(struct status *status, struct status replacement) {
    replacement.endpoint = status->endpoint;
    status_fini(status);
    *status = replacement;
}

/* Copies the code and the message, without the trailers. */
static inline struct status status_copy(const struct status *status) {
    return status->message ? status_new(status->code, "%s", status->message)
                           : (struct status){.code = status->code};
}

/* Returns empty text, never absent text, if there is no message. */
struct text status_message(const struct status *status);

/* Turns a relayed status into one made by the gateway, with the same code, message and metadata. */
void status_adopt(struct status *status);

/* Returns a name such as "UNAVAILABLE". */
const char *rpc_code_name(enum rpc_code code);
/* Parses such a name, in any letter case. Returns `otherwise` if there is no such code. */
enum rpc_code rpc_code_from_name(struct text name, enum rpc_code otherwise);

/* Returns the HTTP status that google.rpc.Code gives for the code. */
unsigned rpc_code_to_http(enum rpc_code code);

/* Maps an HTTP backend's status to a gRPC code. grpc_code_from_http differs: it maps a status that
 * arrived in place of a gRPC reply, and so came from an intermediate proxy. */
enum rpc_code rpc_code_from_http(unsigned http_status);

/* The code that a call counts under. An HTTP exchange ends as RPC_OK whatever its `http_status`. */
static inline enum rpc_code status_final_code(const struct status *status, unsigned http_status) {
    return status->code != RPC_OK || http_status == 200 ? status->code
                                                        : rpc_code_from_http(http_status);
}
