/* The text forms of google.protobuf.Timestamp and Duration. Any thread may call these functions. */
#pragma once

#include "rpc/base/text.h"

struct time_value {
    int64_t seconds;
    int32_t nanos;
};

enum { TIME_MAX_LENGTH = 40 };

/* These return false if the text is malformed, or if the value is outside the type's range. */
MUST_USE bool timestamp_read(struct text text, struct time_value *time);
MUST_USE bool duration_read(struct text text, struct time_value *time);

/* These store at most TIME_MAX_LENGTH characters. They return the end, or NULL if out of range. */
char *timestamp_put(char *at, struct time_value time);
char *duration_put(char *at, struct time_value time);
