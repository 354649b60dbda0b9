/* Prometheus's text format. A family is opened, and its samples follow. */
#pragma once

#include "rpc/base/counter.h"
#include "rpc/base/string.h"

struct exposition {
    struct string *out;
    const char *family;
};

/* Up to two. The first with no name ends them. A value may be any text. */
struct labels {
    struct {
        const char *name, *value;
    } at[2];
};

#define LABELS(...) ((struct labels){{__VA_ARGS__}})
#define NO_LABELS LABELS({0})

/* `type` is "counter", "gauge" or "histogram". */
void expose_family(struct exposition *exposition, const char *name, const char *type,
                   const char *help);
void expose_value(struct exposition *exposition, struct labels labels, uint64_t value);
void expose_histogram(struct exposition *exposition, struct labels labels,
                      const struct histogram *histogram);
