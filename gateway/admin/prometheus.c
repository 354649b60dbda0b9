#include "gateway/admin/prometheus.h"

#include <inttypes.h>
#include <stdio.h>

void prometheus_family(struct prometheus_writer *writer, const char *name, const char *type,
                       const char *help) {
    writer->family = name;
    string_printf(writer->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* Prometheus drops a whole scrape for one byte that is not UTF-8. */
static void add_escaped(struct string *out, struct text value) {
    while (value.length) {
        size_t length = text_character_length(value);
        struct text character = {value.data, size_max(length, 1)};
        value = text_after(value, character.length);
        if (*character.data == '"' || *character.data == '\\')
            string_add(out, TEXT("\\"));
        string_add(out, !length                   ? TEXT(UTF8_REPLACEMENT)
                        : *character.data == '\n' ? TEXT("\\n")
                                                  : character);
    }
}

static void add_label(struct string *out, bool is_first, const char *name, const char *value) {
    string_add(out, is_first ? TEXT("{") : TEXT(","));
    string_add(out, text_of(name));
    string_add(out, TEXT("=\""));
    add_escaped(out, text_of(value));
    string_add(out, TEXT("\""));
}

/* Writes a sample's name and labels. `bound` is the `le` label, which only a bucket has. */
static void add_series(struct prometheus_writer *writer, const char *suffix, struct labels labels,
                       const char *bound) {
    struct string *out = writer->out;
    string_add(out, text_of(writer->family));
    string_add(out, text_of(suffix));
    size_t count = 0;
    for (; count < LENGTH(labels.at) && labels.at[count].name; count++)
        add_label(out, count == 0, labels.at[count].name, labels.at[count].value);
    if (bound)
        add_label(out, count++ == 0, "le", bound);
    string_add(out, count ? TEXT("} ") : TEXT(" "));
}

static void add_count(struct string *out, uint64_t count) {
    char digits[NUMBER_TEXT_SIZE];
    string_add(out, text_from_number(count, digits));
    string_add(out, TEXT("\n"));
}

void prometheus_sample(struct prometheus_writer *writer, struct labels labels, uint64_t value) {
    add_series(writer, "", labels, NULL);
    add_count(writer->out, value);
}

void prometheus_histogram(struct prometheus_writer *writer, struct labels labels,
                          const struct histogram *histogram) {
    uint64_t count = 0, sum_us = counter_read(&histogram->sum_us);
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        char bound[16] = "+Inf";
        if (i + 1 < HISTOGRAM_BUCKETS)
            snprintf(bound, sizeof bound, "%g", (double)histogram_bounds_ns[i] / 1e9);
        count += counter_read(&histogram->buckets[i]);
        add_series(writer, "_bucket", labels, bound);
        add_count(writer->out, count);
    }
    add_series(writer, "_sum", labels, NULL);
    string_printf(writer->out, "%" PRIu64 ".%06" PRIu64 "\n", sum_us / 1000000, sum_us % 1000000);
    add_series(writer, "_count", labels, NULL);
    add_count(writer->out, count);
}
