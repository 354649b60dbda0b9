/* How a call ended. A zeroed status is a success. It owns its message and trailers, and moves by
 * assignment. */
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
    REPLAY_UNSAFE,  /* It may have started. */
    REPLAY_REFUSED, /* The backend declined it. */
    REPLAY_UNSENT,  /* It never left, or its connection was retired under it. */
};

struct status {
    enum rpc_code code;
    enum replay replay;
    char *message;        /* Plain text, or NULL. */
    const char *endpoint; /* The name of the one that was called, if any. It lasts this turn. */
    struct headers trailers;
    /* A relayed status is a backend's own ending, and `trailers` is its last block exactly as it
     * came: the whole head, with :status, if no head came before. Otherwise the gateway made the
     * status, and `trailers` is only the metadata to send beside it. */
    bool is_relayed;
    uint16_t http_status; /* For an HTTP caller, when one says more than the code does; or zero. */
};

COLD PRINTF_LIKE(2) struct status status_new(enum rpc_code code, const char *format, ...);
struct status status_from_arguments(enum rpc_code code, const char *format, va_list arguments);
/* RESOURCE_EXHAUSTED, for a failed allocation or a spent budget. */
COLD struct status status_cannot_hold(void);
/* INVALID_ARGUMENT, as: WHAT "VALUE" WHY. A long value is cut short. */
COLD struct status status_invalid(const char *what, struct text value, const char *why);
void status_fini(struct status *status);

/* Returns the status, and leaves a success in its place. */
static inline struct status status_take(struct status *status) {
    struct status taken = *status;
    *status = (struct status){0};
    return taken;
}

/* For a failure that ends several things: the same code and message, with no trailers. */
static inline struct status status_copy(const struct status *status) {
    return status->message ? status_new(status->code, "%s", status->message)
                           : (struct status){.code = status->code};
}

/* Never absent. */
struct text status_message(const struct status *status);

/* Turns a relayed status into one of the gateway's, with the same code, message and metadata. */
void status_adopt(struct status *status);

/* As in "UNAVAILABLE". */
const char *rpc_code_name(enum rpc_code code);
/* The reverse; `otherwise` if there is no such name. */
enum rpc_code rpc_code_from_name(struct text name, enum rpc_code otherwise);

/* What google.rpc.Code gives as the matching HTTP status. */
unsigned rpc_code_to_http(enum rpc_code code);
