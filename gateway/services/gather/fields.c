#include "gateway/services/gather/fields.h"

#include "rpc/protobuf/field_numbers.h"
#include "rpc/transport/frontend.h"
#include "rpc/transport/http1/fields.h"
#include "rpc/transport/proxy_headers.h"

#include <ctype.h>
#include <stdlib.h>

enum { LONGEST_KEY = 256 };

bool gather_parser_next(struct gather_parser *parser, struct wire_reader *reader,
                        struct wire_field *field) {
    enum { WIRE_TYPE_MASK = 7 };
    if (!reader->rest.length || parser->error)
        return false;
    if (!parser->fields_left) {
        parser->has_too_many_fields = true;
        return false;
    }
    parser->fields_left--;
    /* Skipping a group would read all of its fields, which does not take constant time. */
    if ((reader->rest.data[0] & WIRE_TYPE_MASK) == WIRE_GROUP) {
        parser->error = "it has a group, which proto3 does not allow";
        return false;
    }
    bool has_field = wire_next(reader, field);
    parser->error = reader->error;
    return has_field;
}

static bool is_printable(struct text text) {
    bool is_printable = true; /* Without an early exit, the loop needs no branch for each byte. */
    for (size_t i = 0; i < text.length; i++)
        is_printable &= (unsigned char)(text.data[i] - ' ') <= '~' - ' ';
    return is_printable;
}

static bool is_reserved(struct text key) {
    static const struct text names[] = {TEXT_INIT("expect"),
                                        TEXT_INIT("content-type"),
                                        TEXT_INIT("content-length"),
                                        TEXT_INIT("content-encoding"),
                                        TEXT_INIT("trailer"),
                                        TEXT_INIT("proxy-authorization"),
                                        TEXT_INIT("proxy-authenticate")};
    for (size_t i = 0; i < LENGTH(names); i++)
        if (text_equals(key, names[i]))
            return true;
    return text_starts_with(key, TEXT("grpc-")) || text_starts_with(key, TEXT("fangate-")) ||
           proxy_headers_include(key) || http1_is_hop_by_hop(key, (struct text){0});
}

/* Checks the lengths first, so that oversized text is never scanned. */
static struct status add_metadata(struct gather_fields *fields, struct text key, struct text value,
                                  size_t header_size) {
    if (key.length > LONGEST_KEY)
        return status_invalid("the metadata key", key, "is over 256 bytes");
    if (headers_size(&fields->metadata) + fields->discarded_size + value.length > header_size)
        return frontend_head_too_large(header_size);
    char lower[LONGEST_KEY];
    for (size_t i = 0; i < key.length; i++)
        lower[i] = (char)tolower((unsigned char)key.data[i]);
    if (!key.length || !text_is_made_of(key, "-_."))
        return status_invalid("the metadata key", key, "is not letters, digits and - _ .");
    if (is_reserved((struct text){lower, key.length}))
        return status_invalid("the metadata key", key, "is reserved");
    struct text trimmed = text_trim(value);
    if (!is_printable(trimmed)) {
        fields->discarded_size += value.length;
        return status_invalid("the metadata of", key, "is not printable ASCII");
    }
    fields->discarded_size += value.length - trimmed.length;
    headers_add(&fields->metadata, (struct text){lower, key.length}, trimmed);
    return (struct status){0};
}

static void read_metadata(struct gather_fields *fields, struct text entry,
                          struct gather_parser *parser) {
    struct text key = {0}, value = {0};
    struct wire_reader reader = {.rest = entry};
    for (struct wire_field field; gather_parser_next(parser, &reader, &field);) {
        if (field.number == ENTRY_KEY && field.type == WIRE_BYTES)
            key = field.bytes;
        else if (field.number == ENTRY_VALUE && field.type == WIRE_BYTES)
            value = field.bytes;
    }
    if (fields->error.code == RPC_OK)
        fields->error = add_metadata(fields, key, value, parser->header_size);
}

static void read_timeout(struct gather_fields *fields, struct text duration,
                         struct gather_parser *parser) {
    struct wire_reader reader = {.rest = duration};
    fields->has_timeout = true;
    for (struct wire_field field; gather_parser_next(parser, &reader, &field);) {
        if (field.number == TIME_SECONDS)
            fields->seconds = (int64_t)field.value;
        else if (field.number == TIME_NANOS)
            fields->nanos = (int32_t)field.value;
    }
}

void gather_fields_read(struct gather_fields *fields, struct text message,
                        struct gather_parser *parser) {
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; gather_parser_next(parser, &reader, &field);) {
        if (field.type != WIRE_BYTES)
            continue;
        if (field.number == Call_method) {
            fields->method = field.bytes;
        } else if (field.number == Call_target) {
            fields->target = field.bytes;
        } else if (field.number == Call_payload || field.number == Call_json) {
            fields->form = field.number == Call_json ? BODY_JSON : BODY_PAYLOAD;
            fields->body = field.bytes;
        } else if (field.number == Call_metadata) {
            read_metadata(fields, field.bytes, parser);
        } else if (field.number == Call_timeout) {
            read_timeout(fields, field.bytes, parser);
        }
    }
}

static int compare_names(const void *left, const void *right) {
    struct text a = ((const struct header *)left)->name, b = ((const struct header *)right)->name;
    return a.length == b.length ? memcmp(a.data, b.data, a.length) : a.length < b.length ? -1 : 1;
}

void gather_fields_apply_defaults(struct gather_fields *fields,
                                  const struct gather_fields *defaults) {
    if (!fields->method.length)
        fields->method = defaults->method;
    if (!fields->target.length)
        fields->target = defaults->target;
    if (fields->form == BODY_NONE) {
        fields->form = defaults->form;
        fields->body = defaults->body;
    }
    if (!fields->has_timeout) {
        fields->seconds = defaults->seconds;
        fields->nanos = defaults->nanos;
    }
    size_t own_count = fields->metadata.count;
    if (own_count) /* A protobuf map is unordered, so it may be sorted. */
        qsort(fields->metadata.fields, own_count, sizeof(struct header), compare_names);
    for (size_t i = 0; i < defaults->metadata.count; i++) {
        const struct header *field = &defaults->metadata.fields[i];
        if (!own_count ||
            !bsearch(field, fields->metadata.fields, own_count, sizeof *field, compare_names))
            headers_add(&fields->metadata, field->name, field->value);
    }
    fields->metadata.is_broken |= defaults->metadata.is_broken;
    if (fields->error.code == RPC_OK && defaults->error.code != RPC_OK)
        fields->error =
            status_new(defaults->error.code, "defaults: %s", status_message(&defaults->error).data);
}

void gather_fields_fini(struct gather_fields *fields) {
    headers_fini(&fields->metadata);
    status_fini(&fields->error);
}
