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

/* json_error_set sets INVALID_ARGUMENT. The others set a fixed message and its code. */
PRINTF_LIKE(2) void json_error_set(struct json_error *error, const char *format, ...);
void json_error_no_memory(struct json_error *error);
void json_error_too_large(struct json_error *error, size_t max_size);
void json_error_too_deep(struct json_error *error);
void json_error_unknown_any(struct json_error *error);
void json_error_cancelled(struct json_error *error);

/* Calls json_error_set, and is false. It is a macro so that the compiler sees the constant. */
#define JSON_FAIL(...) (json_error_set(__VA_ARGS__), false)

/* Counts one value, or a similar amount of work. Returns false if the conversion must stop. */
static inline bool json_count_progress(struct json_error *error) {
    if (--error->countdown)
        return true;
    error->countdown = JSON_PROGRESS_INTERVAL;
    return !error->progress || error->progress->may_continue(error->progress);
}

/* Like json_count_progress, but sets the error when it returns false. */
MUST_USE static inline bool json_check_progress(struct json_error *error) {
    if (json_count_progress(error))
        return true;
    json_error_cancelled(error);
    return false;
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
