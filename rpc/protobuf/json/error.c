#include "rpc/protobuf/json/error.h"

void json_error_set(struct json_error *error, enum rpc_code code, const char *format, ...) {
    CHECK(error->status.code == RPC_OK);
    va_list arguments;
    va_start(arguments, format);
    error->status = status_from_arguments(code, format, arguments);
    va_end(arguments);
}

static char *path_start(struct json_error *error) {
    return error->path + sizeof error->path - error->path_length;
}

static void prepend(struct json_error *error, char opening, struct text step, bool has_bracket) {
    step = text_clip(step, JSON_MAX_QUOTE);
    size_t length = 1 + step.length + has_bracket;
    error->is_path_clipped |= length > sizeof error->path - error->path_length;
    if (error->is_path_clipped)
        return;
    error->path_length += length;
    char *at = path_start(error);
    *at++ = opening;
    for (size_t i = 0; i < step.length; i++)
        *at++ = (char)((uint8_t)step.data[i] < ' ' ? '?' : step.data[i]);
    if (has_bracket)
        *at = ']';
}

void json_error_in_field(struct json_error *error, struct text name) {
    prepend(error, '.', name, false);
}

void json_error_in_element(struct json_error *error, size_t index) {
    char storage[NUMBER_TEXT_SIZE];
    prepend(error, '[', text_from_number(index, storage), true);
}

void json_error_in_entry(struct json_error *error, struct text key) {
    prepend(error, '[', key, true);
}

struct status json_error_take(struct json_error *error, const char *place) {
    CHECK(error->status.code != RPC_OK);
    struct text path = {path_start(error), error->path_length};
    if (text_starts_with(path, TEXT(".")))
        path = text_after(path, 1);
    struct status status =
        status_new(error->status.code, "%s%s%s%.*s%s%s", place, *place ? ": " : "",
                   error->is_path_clipped ? "..." : "", TEXT_ARGS(path), path.length ? ": " : "",
                   status_message(&error->status).data);
    status_fini(&error->status);
    return status;
}
