/* Writes the Prometheus text format: the header of a metric family, then the family's samples. */
#pragma once

#include "rpc/base/counter.h"
#include "rpc/base/string.h"

struct prometheus_writer {
    struct string *out;
    const char *family;
    char bounds[HISTOGRAM_BUCKETS][16]; /* Private. Each bucket's `le` label, once it is used. */
};

/* Up to three labels. A NULL name ends the list. A value may be any text. */
struct labels {
    struct {
        const char *name, *value;
    } at[3];
};

#define LABELS(...) ((struct labels){{__VA_ARGS__}})
#define NO_LABELS LABELS({0})

/* `type` is "counter", "gauge" or "histogram". */
void prometheus_family(struct prometheus_writer *writer, const char *name, const char *type,
                       const char *help);
void prometheus_sample(struct prometheus_writer *writer, struct labels labels, uint64_t value);
void prometheus_histogram(struct prometheus_writer *writer, struct labels labels,
                          const struct histogram *histogram);
