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

/* Writes a sample's name and labels, without the closing brace. Returns false if it has none. */
static bool begin_series(struct string *out, const char *family, const char *suffix,
                         struct labels labels) {
    string_add(out, text_of(family));
    string_add(out, text_of(suffix));
    for (size_t i = 0; i < LENGTH(labels.at) && labels.at[i].name; i++)
        add_label(out, i == 0, labels.at[i].name, labels.at[i].value);
    return labels.at[0].name != NULL;
}

static void add_series(struct prometheus_writer *writer, const char *suffix, struct labels labels) {
    bool has_labels = begin_series(writer->out, writer->family, suffix, labels);
    string_add(writer->out, has_labels ? TEXT("} ") : TEXT(" "));
}

static void add_count(struct string *out, uint64_t count) {
    char digits[NUMBER_TEXT_SIZE];
    string_add(out, text_from_number(count, digits));
    string_add(out, TEXT("\n"));
}

void prometheus_sample(struct prometheus_writer *writer, struct labels labels, uint64_t value) {
    add_series(writer, "", labels);
    add_count(writer->out, value);
}

static const char *bound_of(struct prometheus_writer *writer, size_t bucket) {
    if (!*writer->bounds[bucket] && bucket + 1 < HISTOGRAM_BUCKETS)
        snprintf(writer->bounds[bucket], sizeof *writer->bounds, "%g",
                 (double)histogram_bounds_ns[bucket] / 1e9);
    return bucket + 1 < HISTOGRAM_BUCKETS ? writer->bounds[bucket] : "+Inf";
}

/* A scrape may have thousands of histograms, so the labels are escaped once for all buckets. */
void prometheus_histogram(struct prometheus_writer *writer, struct labels labels,
                          const struct histogram *histogram) {
    uint64_t count = 0, sum_us = counter_read(&histogram->sum_us);
    struct string prefix = {0};
    bool has_labels = begin_series(&prefix, writer->family, "_bucket", labels);
    string_add(&prefix, has_labels ? TEXT(",le=\"") : TEXT("{le=\""));
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        count += counter_read(&histogram->buckets[i]);
        string_add(writer->out, string_text(&prefix));
        string_add(writer->out, text_of(bound_of(writer, i)));
        string_add(writer->out, TEXT("\"} "));
        add_count(writer->out, count);
    }
    writer->out->is_broken |= prefix.is_broken;
    string_fini(&prefix);
    add_series(writer, "_sum", labels);
    string_printf(writer->out, "%" PRIu64 ".%06" PRIu64 "\n", sum_us / 1000000, sum_us % 1000000);
    add_series(writer, "_count", labels);
    add_count(writer->out, count);
}
