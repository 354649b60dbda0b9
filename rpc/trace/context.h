/* The `traceparent` header of W3C Trace Context. Any thread may use these functions. */
#pragma once

#include "rpc/base/text.h"

#define TRACEPARENT_HEADER TEXT("traceparent")
#define TRACESTATE_HEADER TEXT("tracestate")

enum { TRACE_ID_SIZE = 16, SPAN_ID_SIZE = 8, TRACEPARENT_SIZE = 55 };
enum { TRACE_SAMPLED = 1, TRACE_RANDOM_ID = 2 }; /* The flags that are defined. */

struct trace_context {
    uint8_t trace_id[TRACE_ID_SIZE], span_id[SPAN_ID_SIZE];
    uint8_t flags;
};

/* Returns false for an invalid value. Reads a later version as far as it is known, and clears
 * unknown flags. */
MUST_USE bool trace_context_parse(struct text value, struct trace_context *out);

/* Writes version 00. The result points into `storage`. */
struct text trace_context_format(const struct trace_context *context,
                                 char storage[TRACEPARENT_SIZE]);
