#include "gateway/services/gather/fields.h"

#include "rpc/frontend.h"
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/wire.h"
#include "rpc/proxy_headers.h"

#include <ctype.h>
#include <stdlib.h>

/* Field numbers from fanout.proto. */
enum { CALL_METHOD = 1, CALL_TARGET, CALL_PAYLOAD, CALL_JSON, CALL_METADATA, CALL_TIMEOUT };

enum { LONGEST_KEY = 256 };

static bool is_printable(struct text text) {
    for (size_t i = 0; i < text.length; i++)
        if (text.data[i] < ' ' || text.data[i] > '~')
            return false;
    return true;
}

static bool is_reserved(struct text key) {
    return text_starts_with(key, TEXT("grpc-")) || text_starts_with(key, TEXT("fangate-")) ||
           proxy_headers_include(key) ||
           text_has_token(
               TEXT("connection,keep-alive,proxy-connection,te,transfer-encoding,upgrade,"
                    "http2-settings,host,expect,content-type,content-length,"
                    "content-encoding,trailer,proxy-authorization,proxy-authenticate"),
               key);
}

static void read_metadata(struct gather_fields *fields, struct text entry, size_t header_size) {
    struct text key = wire_find_bytes(entry, ENTRY_KEY);
    struct text value = text_trim(wire_find_bytes(entry, ENTRY_VALUE));
    char lower[LONGEST_KEY];
    for (size_t i = 0; i < key.length && i < LONGEST_KEY; i++)
        lower[i] = (char)tolower((unsigned char)key.data[i]);
    if (fields->fault.code != RPC_OK)
        return;
    if (key.length > LONGEST_KEY)
        fields->fault = status_invalid("the metadata key", key, "is over 256 bytes");
    else if (!key.length || !text_is_made_of(key, "-_."))
        fields->fault = status_invalid("the metadata key", key, "is not letters, digits and - _ .");
    else if (is_reserved((struct text){lower, key.length}))
        fields->fault = status_invalid("the metadata key", key, "is reserved");
    else if (!is_printable(value))
        fields->fault = status_invalid("the metadata of", key, "is not printable ASCII");
    else if (headers_size(&fields->metadata) + value.length > header_size)
        fields->fault = frontend_head_too_large(header_size);
    else
        headers_add(&fields->metadata, (struct text){lower, key.length}, value);
}

static void note_malformation(struct gather_fields *fields, const struct wire_reader *reader) {
    if (reader->error)
        fields->malformation = reader->error;
}

static void read_timeout(struct gather_fields *fields, struct text duration) {
    struct wire_reader reader = {.rest = duration};
    fields->has_timeout = true;
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.number == TIME_SECONDS)
            fields->seconds = (int64_t)field.value;
        else if (field.number == TIME_NANOS)
            fields->nanos = (int32_t)field.value;
    }
    note_malformation(fields, &reader);
}

void gather_fields_read(struct gather_fields *fields, struct text message, size_t header_size) {
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.type != WIRE_BYTES)
            continue;
        if (field.number == CALL_METHOD) {
            fields->method = field.bytes;
        } else if (field.number == CALL_TARGET) {
            fields->target = field.bytes;
        } else if (field.number == CALL_PAYLOAD || field.number == CALL_JSON) {
            fields->form = field.number == CALL_JSON ? BODY_JSON : BODY_PAYLOAD;
            fields->body = field.bytes;
        } else if (field.number == CALL_METADATA) {
            read_metadata(fields, field.bytes, header_size);
        } else if (field.number == CALL_TIMEOUT) {
            read_timeout(fields, field.bytes);
        }
    }
    note_malformation(fields, &reader);
}

static int compare_names(const void *left, const void *right) {
    struct text a = ((const struct header *)left)->name, b = ((const struct header *)right)->name;
    return a.length == b.length ? memcmp(a.data, b.data, a.length) : a.length < b.length ? -1 : 1;
}

void gather_fields_fill_in(struct gather_fields *fields, const struct gather_fields *defaults) {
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
    if (own_count) /* A map has no order to keep. */
        qsort(fields->metadata.fields, own_count, sizeof(struct header), compare_names);
    for (size_t i = 0; i < defaults->metadata.count; i++) {
        const struct header *field = &defaults->metadata.fields[i];
        if (!own_count ||
            !bsearch(field, fields->metadata.fields, own_count, sizeof *field, compare_names))
            headers_add(&fields->metadata, field->name, field->value);
    }
    fields->metadata.is_broken |= defaults->metadata.is_broken;
    if (fields->fault.code == RPC_OK && defaults->fault.code != RPC_OK)
        fields->fault =
            status_new(defaults->fault.code, "defaults: %s", status_message(&defaults->fault).data);
}

void gather_fields_fini(struct gather_fields *fields) {
    headers_fini(&fields->metadata);
    status_fini(&fields->fault);
}
