/* The cause and location of a failed conversion, and its cancellation check. The field path is
 * built while the failure unwinds, so a successful conversion pays nothing for it. */
#pragma once

#include "rpc/protobuf/json.h"

enum { JSON_PROGRESS_INTERVAL = 128 };

struct json_error {
    struct status status;
    struct json_progress *progress; /* Optional. */
    unsigned countdown;             /* Values left until `progress` is next called. */
    size_t path_length;             /* The path is built backwards, from the end of `path`. */
    bool is_path_clipped;
    char path[240];
};

static inline void json_error_init(struct json_error *error, struct json_progress *progress) {
    error->progress = progress;
    error->countdown = JSON_PROGRESS_INTERVAL;
    error->status = (struct status){0};
    error->path_length = 0;
    error->is_path_clipped = false;
}

COLD PRINTF_LIKE(3) void json_error_set(struct json_error *error, enum rpc_code code,
                                        const char *format, ...);

/* These set the error, and are false. They are macros so that the compiler sees the constant. */
#define JSON_FAIL_AS(error, code, ...) (json_error_set(error, code, __VA_ARGS__), false)
#define JSON_FAIL(error, ...) JSON_FAIL_AS(error, RPC_INVALID_ARGUMENT, __VA_ARGS__)
#define JSON_FAIL_NO_MEMORY(error) JSON_FAIL_AS(error, RPC_RESOURCE_EXHAUSTED, "out of memory")
#define JSON_FAIL_TOO_DEEP(error) \
    JSON_FAIL(error, "messages are nested more than %d deep", WIRE_MAX_DEPTH)
#define JSON_FAIL_UNKNOWN_ANY(error) JSON_FAIL(error, "an Any holds a type that is not known")
/* For `json_options.field`, which was chosen by another version of the type. */
#define JSON_FAIL_NO_FIELD(error, type, number)                                 \
    JSON_FAIL_AS(error, RPC_FAILED_PRECONDITION, "%.*s has no field number %u", \
                 TEXT_ARGS((type)->full_name), number)

/* Counts one value, or a similar amount of work. Returns false if the conversion must stop. */
static inline bool json_count_progress(struct json_error *error) {
    if (--error->countdown)
        return true;
    error->countdown = JSON_PROGRESS_INTERVAL;
    return !error->progress || error->progress->may_continue(error->progress);
}

/* Like json_count_progress, but sets the error when it returns false. */
MUST_USE static inline bool json_check_progress(struct json_error *error) {
    return json_count_progress(error) ||
           JSON_FAIL_AS(error, RPC_CANCELLED, "the conversion was stopped");
}

/* Like json_check_progress, but also fails if `out` is broken or `size` exceeds `max_size`. */
MUST_USE static inline bool json_check_output(struct json_error *error, const struct string *out,
                                              size_t size, size_t max_size) {
    if (out->is_broken)
        return JSON_FAIL_NO_MEMORY(error);
    if (size > max_size)
        return JSON_FAIL_AS(error, RPC_RESOURCE_EXHAUSTED,
                            "the transcoded message is larger than %zu bytes", max_size);
    return error->status.code == RPC_OK && json_check_progress(error);
}

/* Each of these prepends one component to the path. */
void json_error_in_field(struct json_error *error, struct text name);
void json_error_in_element(struct json_error *error, size_t index);
void json_error_in_entry(struct json_error *error, struct text key);

/* Frees the error's status, and returns "PLACE: PATH: CAUSE" without the parts that are empty. */
struct status json_error_take(struct json_error *error, const char *place);

/* JSON_QUOTE gives the arguments for "%.*s%s", to print a peer's text truncated. */
enum { JSON_MAX_QUOTE = 100 };
#define JSON_QUOTE(text) \
    TEXT_ARGS(text_clip(text, JSON_MAX_QUOTE)), (text).length > JSON_MAX_QUOTE ? "..." : ""
