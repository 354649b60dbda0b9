/* Why and where one transcoding failed. The path to the field is gathered as the failure unwinds,
 * so a success pays nothing for it. */
#pragma once

#include "rpc/protobuf/json.h"

enum { FAULT_PROGRESS_INTERVAL = 128 };

struct fault {
    struct status status;
    struct json_progress *progress; /* Or NULL. */
    unsigned countdown;             /* To its next call. */
    size_t path_length;             /* The path is built backwards, from the end of `path`. */
    bool is_path_clipped;
    char path[240];
};

static inline void fault_init(struct fault *fault, struct json_progress *progress) {
    fault->progress = progress;
    fault->countdown = FAULT_PROGRESS_INTERVAL;
    fault->status = (struct status){0};
    fault->path_length = 0;
    fault->is_path_clipped = false;
}

/* Blames the input. */
PRINTF_LIKE(2) void fault_set(struct fault *fault, const char *format, ...);
void fault_set_no_memory(struct fault *fault);
void fault_set_too_large(struct fault *fault, size_t max_size);
void fault_set_too_deep(struct fault *fault);
void fault_set_unknown_any(struct fault *fault);
void fault_set_cancelled(struct fault *fault);

/* Counts one value, or about as much work. False if the conversion is to stop. */
static inline bool fault_count_progress(struct fault *fault) {
    if (--fault->countdown)
        return true;
    fault->countdown = FAULT_PROGRESS_INTERVAL;
    return !fault->progress || fault->progress->may_continue(fault->progress);
}

/* The same, but false has set the fault. */
MUST_USE static inline bool fault_check_progress(struct fault *fault) {
    if (fault_count_progress(fault))
        return true;
    fault_set_cancelled(fault);
    return false;
}

/* Each puts one more step at the front of the path. */
void fault_in_field(struct fault *fault, struct text name);
void fault_in_element(struct fault *fault, size_t index);
void fault_in_entry(struct fault *fault, struct text key);

/* Ends the fault, and returns "PLACE: PATH: CAUSE", less the parts that are empty. */
struct status fault_take(struct fault *fault, const char *place);

/* The arguments for "%.*s%s": a peer's text, shortened if it is long. */
enum { FAULT_MAX_QUOTE = 100 };
#define FAULT_QUOTE(text) \
    TEXT_ARGS(text_clip(text, FAULT_MAX_QUOTE)), (text).length > FAULT_MAX_QUOTE ? "..." : ""
