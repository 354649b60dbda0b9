#include "rpc/call/status.h"

#include "rpc/base/budget.h"

#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name;
    unsigned http_status;
} codes[RPC_CODE_COUNT] = {
    [RPC_OK] = {"OK", 200},
    [RPC_CANCELLED] = {"CANCELLED", 499},
    [RPC_UNKNOWN] = {"UNKNOWN", 500},
    [RPC_INVALID_ARGUMENT] = {"INVALID_ARGUMENT", 400},
    [RPC_DEADLINE_EXCEEDED] = {"DEADLINE_EXCEEDED", 504},
    [RPC_NOT_FOUND] = {"NOT_FOUND", 404},
    [RPC_ALREADY_EXISTS] = {"ALREADY_EXISTS", 409},
    [RPC_PERMISSION_DENIED] = {"PERMISSION_DENIED", 403},
    [RPC_RESOURCE_EXHAUSTED] = {"RESOURCE_EXHAUSTED", 429},
    [RPC_FAILED_PRECONDITION] = {"FAILED_PRECONDITION", 400},
    [RPC_ABORTED] = {"ABORTED", 409},
    [RPC_OUT_OF_RANGE] = {"OUT_OF_RANGE", 400},
    [RPC_UNIMPLEMENTED] = {"UNIMPLEMENTED", 501},
    [RPC_INTERNAL] = {"INTERNAL", 500},
    [RPC_UNAVAILABLE] = {"UNAVAILABLE", 503},
    [RPC_DATA_LOSS] = {"DATA_LOSS", 500},
    [RPC_UNAUTHENTICATED] = {"UNAUTHENTICATED", 401},
};

/* This avoids vasprintf, which in glibc 2.36 can return unterminated text when memory is short. */
struct status status_from_arguments(enum rpc_code code, const char *format, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, copy) + 1;
    va_end(copy);
    struct status status = {.code = code, .message = size ? malloc(size) : NULL};
    if (status.message) /* Without a message, the code still reaches the caller. */
        vsnprintf(status.message, size, format, arguments);
    return status;
}

struct status status_new(enum rpc_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    struct status status = status_from_arguments(code, format, arguments);
    va_end(arguments);
    return status;
}

struct status status_no_memory(void) {
    return status_new(RPC_RESOURCE_EXHAUSTED, BUDGET_EXHAUSTED);
}

struct status status_invalid(const char *what, struct text value, const char *why) {
    enum { QUOTED_SIZE = 100 };
    value = text_clip(value, QUOTED_SIZE);
    return status_new(RPC_INVALID_ARGUMENT, "%s \"%.*s\" %s", what, TEXT_ARGS(value), why);
}

void status_fini(struct status *status) {
    if (status->message)
        free(status->message);
    headers_fini(&status->trailers);
    *status = (struct status){0};
}

struct text status_message(const struct status *status) {
    return text_of(status->message ? status->message : "");
}

void status_adopt(struct status *status) {
    if (!status->is_relayed)
        return;
    status->is_relayed = false;
    headers_remove(&status->trailers, TEXT(":status"));
    headers_remove(&status->trailers, TEXT("content-type"));
    headers_remove(&status->trailers, TEXT("content-length"));
    headers_remove(&status->trailers, TEXT("grpc-status"));
    headers_remove(&status->trailers, TEXT("grpc-message"));
}

const char *rpc_code_name(enum rpc_code code) {
    return codes[code].name;
}

enum rpc_code rpc_code_from_name(struct text name, enum rpc_code otherwise) {
    for (enum rpc_code code = RPC_OK; code < RPC_CODE_COUNT; code++)
        if (text_equals_ignoring_case(name, text_of(codes[code].name)))
            return code;
    return otherwise;
}

unsigned rpc_code_to_http(enum rpc_code code) {
    return codes[code].http_status;
}

enum rpc_code rpc_code_from_http(unsigned http_status) {
    static const struct {
        unsigned http_status;
        enum rpc_code code;
    } known[] = {
        {401, RPC_UNAUTHENTICATED},   {403, RPC_PERMISSION_DENIED}, {404, RPC_NOT_FOUND},
        {408, RPC_DEADLINE_EXCEEDED}, {409, RPC_ABORTED},           {429, RPC_RESOURCE_EXHAUSTED},
        {501, RPC_UNIMPLEMENTED},     {502, RPC_UNAVAILABLE},       {503, RPC_UNAVAILABLE},
        {504, RPC_DEADLINE_EXCEEDED},
    };
    if (http_status < 400)
        return RPC_OK;
    for (size_t i = 0; i < LENGTH(known); i++)
        if (known[i].http_status == http_status)
            return known[i].code;
    return http_status < 500 ? RPC_INVALID_ARGUMENT : RPC_INTERNAL;
}
