#include "rpc/protobuf/json/fault.h"

#include "rpc/protobuf/wire.h"

void fault_set(struct fault *fault, const char *format, ...) {
    CHECK(fault->status.code == RPC_OK);
    va_list arguments;
    va_start(arguments, format);
    fault->status = status_from_arguments(RPC_INVALID_ARGUMENT, format, arguments);
    va_end(arguments);
}

void fault_set_no_memory(struct fault *fault) {
    fault_set(fault, "out of memory");
    fault->status.code = RPC_RESOURCE_EXHAUSTED;
}

void fault_set_too_large(struct fault *fault, size_t max_size) {
    fault_set(fault, "the transcoded message is larger than %zu bytes", max_size);
    fault->status.code = RPC_RESOURCE_EXHAUSTED;
}

void fault_set_too_deep(struct fault *fault) {
    fault_set(fault, "messages are nested more than %d deep", WIRE_MAX_DEPTH);
}

void fault_set_unknown_any(struct fault *fault) {
    fault_set(fault, "an Any holds a type that is not known");
}

void fault_set_cancelled(struct fault *fault) {
    fault_set(fault, "the conversion was stopped");
    fault->status.code = RPC_CANCELLED;
}

static char *path_start(struct fault *fault) {
    return fault->path + sizeof fault->path - fault->path_length;
}

static void prepend(struct fault *fault, char opening, struct text step, bool has_bracket) {
    step = text_clip(step, FAULT_MAX_QUOTE);
    size_t length = 1 + step.length + has_bracket;
    fault->is_path_clipped |= length > sizeof fault->path - fault->path_length;
    if (fault->is_path_clipped)
        return;
    fault->path_length += length;
    char *at = path_start(fault);
    *at++ = opening;
    for (size_t i = 0; i < step.length; i++)
        *at++ = (char)((uint8_t)step.data[i] < ' ' ? '?' : step.data[i]);
    if (has_bracket)
        *at = ']';
}

void fault_in_field(struct fault *fault, struct text name) {
    prepend(fault, '.', name, false);
}

void fault_in_element(struct fault *fault, size_t index) {
    char storage[NUMBER_TEXT_SIZE];
    prepend(fault, '[', text_from_number(index, storage), true);
}

void fault_in_entry(struct fault *fault, struct text key) {
    prepend(fault, '[', key, true);
}

struct status fault_take(struct fault *fault, const char *place) {
    CHECK(fault->status.code != RPC_OK);
    struct text path = {path_start(fault), fault->path_length};
    if (text_starts_with(path, TEXT(".")))
        path = text_after(path, 1);
    struct status status =
        status_new(fault->status.code, "%s%s%s%.*s%s%s", place, *place ? ": " : "",
                   fault->is_path_clipped ? "..." : "", TEXT_ARGS(path), path.length ? ": " : "",
                   status_message(&fault->status).data);
    status_fini(&fault->status);
    return status;
}
