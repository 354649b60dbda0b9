/* Converts wire bytes to JSON. Each message is indexed, and then printed one field at a time. */
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/json/printer.h"
#include "rpc/protobuf/scalar.h"

#include <math.h>

/* One entry of a map. `start` is an offset from the start of the wire bytes. */
struct entry {
    const char *key_text; /* NULL unless the key is a string that is present. */
    uint64_t key;         /* A string's length, or a number biased to sort as unsigned. */
    uint32_t start, length;
};

static bool print_message(struct printer *printer, const struct proto_message *type,
                          struct span message);

/* Indexes a message that is in one piece. */
static bool index_piece(struct printer *printer, const struct proto_message *type,
                        struct text piece, struct span *message) {
    *message = runs_begin(&printer->runs);
    if (!runs_add(&printer->runs, message, type, piece, &printer->error))
        return false;
    runs_sort(&printer->runs, *message, &printer->error);
    return true;
}

static void discard(struct printer *printer, struct span message) {
    printer->runs.stack.count = message.first;
}

static bool enter_message(struct printer *printer) {
    return ++printer->depth <= WIRE_MAX_DEPTH || JSON_FAIL_TOO_DEEP(&printer->error);
}

/* Adds a comma, unless an array or an object has just begun. No value ends in '[' or '{'. */
static void print_comma(struct string *out) {
    if (!out->is_broken && out->data[out->length - 1] != '[' && out->data[out->length - 1] != '{')
        output_byte(out, ',');
}

static bool print_piece(struct printer *printer, const struct proto_message *type,
                        struct text piece) {
    struct span message;
    return index_piece(printer, type, piece, &message) && print_message(printer, type, message);
}

/* The last occurrence of a scalar counts, while those of a message are merged. */
static bool print_singular(struct printer *printer, const struct proto_field *field,
                           struct span span) {
    struct runs *runs = &printer->runs;
    struct wire_field occurrence;
    if (!field->message) {
        occurrence = runs_last(runs, span);
        return print_scalar(printer, field, &occurrence);
    }
    struct span message = runs_begin(runs);
    for (struct occurrences all = {.span = span}; runs_next_occurrence(runs, &all, &occurrence);)
        if (!runs_add(runs, &message, field->message, occurrence.bytes, &printer->error))
            return false;
    runs_sort(runs, message, &printer->error);
    return print_message(printer, field->message, message);
}

static bool print_element(struct printer *printer, const struct proto_field *field,
                          const struct wire_field *element, size_t *index) {
    print_comma(printer->out);
    bool is_printed = field->message ? print_piece(printer, field->message, element->bytes)
                                     : print_scalar(printer, field, element);
    if (!is_printed || !printer_has_room(printer, 0)) {
        json_error_in_element(&printer->error, *index);
        return false;
    }
    ++*index;
    return true;
}

static bool print_packed(struct printer *printer, const struct proto_field *field,
                         struct text packed, size_t *index) {
    struct wire_field element = {.type = scalar_traits[field->type].wire_type};
    for (struct wire_reader reader = {.rest = packed}; reader.rest.length;) {
        if (!wire_read_value(&reader, element.type, &element.value))
            return JSON_FAIL(&printer->error, "not a valid packed field: %s", reader.error);
        if (!runs_is_unknown_enum(&printer->runs, field, &element) &&
            !print_element(printer, field, &element, index))
            return false;
    }
    return true;
}

static bool print_array(struct printer *printer, const struct proto_field *field,
                        struct span span) {
    struct occurrences all = {.span = span};
    size_t index = 0;
    output_byte(printer->out, '[');
    for (struct wire_field occurrence; runs_next_occurrence(&printer->runs, &all, &occurrence);) {
        bool is_packed = occurrence.type != scalar_traits[field->type].wire_type;
        if (is_packed ? !print_packed(printer, field, occurrence.bytes, &index)
                      : !print_element(printer, field, &occurrence, &index))
            return false;
    }
    output_byte(printer->out, ']');
    return true;
}

static int compare_keys(const struct entry *a, const struct entry *b) {
    size_t common = a->key_text && b->key_text ? size_min(a->key, b->key) : 0;
    int order = common ? memcmp(a->key_text, b->key_text, common) : 0;
    return order ? order : (a->key > b->key) - (a->key < b->key);
}

static int compare_entries(const void *left, const void *right, void *error) {
    const struct entry *a = left, *b = right;
    json_count_progress(error); /* A sort cannot be cancelled, but it can yield. */
    int order = compare_keys(a, b);
    return order ? order : (a->start > b->start) - (a->start < b->start);
}

static bool push_entry(struct printer *printer, const struct proto_message *type,
                       struct text bytes) {
    enum proto_type key_type = type->fields[0].type;
    struct wire_reader reader = {.rest = bytes};
    struct wire_field key = {0}, value = {.type = WIRE_BYTES};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.number == ENTRY_KEY && field.type == scalar_traits[key_type].wire_type)
            key = field;
        else if (field.number == ENTRY_VALUE)
            value = field;
    }
    if (!reader.error && runs_is_unknown_enum(&printer->runs, &type->fields[1], &value))
        return true;
    struct entry *entry = scratch_push(&printer->entries, 1);
    if (!entry)
        return JSON_FAIL_NO_MEMORY(&printer->error);
    uint64_t bias = (uint64_t)(scalar_traits[key_type].kind == SCALAR_SIGNED) << 63;
    *entry = (struct entry){
        .key_text = key.bytes.data,
        .key = key.bytes.data ? key.bytes.length : scalar_from_wire(key_type, key.value) + bias,
        .start = (uint32_t)(bytes.data - printer->runs.wire),
        .length = (uint32_t)bytes.length,
    };
    if (reader.error)
        return JSON_FAIL(&printer->error, "not a valid map entry: %s", reader.error);
    return json_check_progress(&printer->error);
}

static bool print_entry(struct printer *printer, const struct proto_message *type,
                        struct text bytes) {
    struct runs *runs = &printer->runs;
    struct string *out = printer->out;
    struct span entry;
    if (!index_piece(printer, type, bytes, &entry))
        return false;
    struct wire_field key = runs_last(runs, runs_find(runs, entry, ENTRY_KEY));
    print_comma(out);
    size_t key_start = out->length;
    if (!print_map_key(printer, &type->fields[0], &key))
        return false;
    size_t key_length = out->length - key_start;
    output_byte(out, ':');
    if (!print_singular(printer, &type->fields[1], runs_find(runs, entry, ENTRY_VALUE)) ||
        !printer_has_room(printer, 0)) {
        json_error_in_entry(&printer->error,
                            (struct text){string_text(out).data + key_start, key_length});
        return false;
    }
    discard(printer, entry);
    return true;
}

/* Sorts the entries to find duplicate keys. The last entry with each key wins. */
static bool print_map(struct printer *printer, const struct proto_field *field, struct span span) {
    struct occurrences all = {.span = span};
    size_t first = printer->entries.count;
    for (struct wire_field occurrence; runs_next_occurrence(&printer->runs, &all, &occurrence);)
        if (!push_entry(printer, field->message, occurrence.bytes))
            return false;
    scratch_sort(&printer->entries, first, compare_entries, &printer->error);
    output_byte(printer->out, '{');
    for (size_t i = first, end = printer->entries.count; i < end; i++) {
        const struct entry *entry = scratch_at(&printer->entries, i);
        struct text bytes = {printer->runs.wire + entry->start, entry->length};
        bool is_replaced = i + 1 < end && compare_keys(entry, entry + 1) == 0;
        if (!is_replaced && !print_entry(printer, field->message, bytes))
            return false;
    }
    output_byte(printer->out, '}');
    printer->entries.count = first;
    return true;
}

static bool print_field(struct printer *printer, const struct proto_field *field,
                        struct span span) {
    if (!field->is_repeated)
        return print_singular(printer, field, span);
    return field->is_map ? print_map(printer, field, span) : print_array(printer, field, span);
}

static inline void print_key(struct printer *printer, const struct proto_field *field) {
    struct string *out = printer->out;
    print_comma(out);
    if (!printer->options.style.uses_proto_names) {
        output_text(out, field->json_key);
        return;
    }
    output_byte(out, '"');
    output_text(out, field->name);
    output_text(out, TEXT("\":"));
}

/* Unless defaults are printed, prints nothing for a field that is on the wire but counts as unset,
 * such as an implicit zero. */
static bool print_member(struct printer *printer, const struct proto_field *field,
                         struct span span) {
    bool prints_defaults = printer->options.style.prints_defaults;
    if (field->is_repeated || field->has_presence || prints_defaults) {
        size_t start = printer->out->length;
        print_key(printer, field);
        size_t value_start = printer->out->length;
        if (!print_field(printer, field, span))
            return false;
        if (field->is_repeated && !prints_defaults &&
            printer->out->length - value_start == strlen("[]"))
            output_rewind(printer->out, start);
        return true;
    }
    struct wire_field last = runs_last(&printer->runs, span);
    if (!last.bytes.length && !scalar_from_wire(field->type, last.value))
        return true;
    print_key(printer, field);
    return print_scalar(printer, field, &last);
}

/* Prints the zeros of the fields from index `*next` to just before `end`, and moves past `end`. */
static bool print_defaults(struct printer *printer, const struct proto_message *type, size_t *next,
                           size_t end) {
    for (; *next < end; ++*next) {
        const struct proto_field *field = &type->fields[*next];
        if (field->has_presence || field->is_extension)
            continue;
        print_key(printer, field);
        if (field->is_repeated)
            output_text(printer->out, field->is_map ? TEXT("{}") : TEXT("[]"));
        else if (!print_scalar(printer, field, &(struct wire_field){0}))
            return false;
        if (!printer_has_room(printer, 0))
            return false;
    }
    ++*next;
    return true;
}

static bool print_members(struct printer *printer, const struct proto_message *type,
                          struct span message) {
    bool prints_defaults = printer->options.style.prints_defaults;
    size_t next = 0;
    struct span span;
    for (const struct proto_field *field;
         (field = runs_next_field(&printer->runs, &message, &span));) {
        if (prints_defaults && !print_defaults(printer, type, &next, field->slot))
            return false;
        if (!print_member(printer, field, span)) {
            json_error_in_field(&printer->error, field->json_name);
            return false;
        }
    }
    return !prints_defaults || print_defaults(printer, type, &next, type->field_count);
}

static bool print_any_contents(struct printer *printer, const struct proto_message *type,
                               struct text bytes) {
    if (type->well_known) {
        output_text(printer->out, TEXT(",\"value\":"));
        if (print_piece(printer, type, bytes))
            return true;
        json_error_in_field(&printer->error, TEXT("value"));
        return false;
    }
    struct span message;
    if (!enter_message(printer) || !index_piece(printer, type, bytes, &message) ||
        !print_members(printer, type, message))
        return false;
    printer->depth--;
    return true;
}

static bool print_any(struct printer *printer, const struct proto_message *any,
                      struct span message) {
    struct runs *runs = &printer->runs;
    struct string *out = printer->out;
    struct wire_field url = runs_last(runs, runs_find(runs, message, ANY_TYPE_URL));
    struct text bytes = runs_last(runs, runs_find(runs, message, ANY_VALUE)).bytes;
    if (!url.bytes.length && !bytes.length) {
        output_text(out, TEXT("{}"));
        return true;
    }
    output_text(out, TEXT("{\"@type\":"));
    size_t url_start = out->length;
    if (!print_scalar(printer, &any->fields[0], &url))
        return false;
    const struct proto_message *type = proto_pool_any_type(printer->options.any_types, url.bytes);
    if (!type && unknowns_add_type_url(printer->options.unknowns, url.bytes)) {
        printer->has_skipped = true;
        output_byte(out, '}');
        return true;
    }
    if (!type) {
        struct text quoted = {string_text(out).data + url_start, out->length - url_start};
        return JSON_FAIL(&printer->error,
                         "an Any holds %.*s%s, which is not the URL of a known type",
                         JSON_QUOTE(quoted));
    }
    if (!print_any_contents(printer, type, bytes))
        return false;
    output_byte(out, '}');
    return true;
}

static bool print_value(struct printer *printer, struct span message) {
    struct span span;
    const struct proto_field *kind = runs_next_field(&printer->runs, &message, &span);
    if (!kind) {
        output_text(printer->out, TEXT("null"));
        return true;
    }
    if (kind->type == PROTO_DOUBLE &&
        !isfinite(scalar_to_real(PROTO_DOUBLE, runs_last(&printer->runs, span).value)))
        return JSON_FAIL(&printer->error, "a Value holds NaN or an infinity, which JSON cannot");
    return print_singular(printer, kind, span);
}

static bool print_contents(struct printer *printer, const struct proto_message *type,
                           struct span message) {
    switch (type->well_known) {
    case PROTO_ANY:
        return print_any(printer, type, message);
    case PROTO_DURATION:
    case PROTO_TIMESTAMP:
        return print_time(printer, type->well_known, message);
    case PROTO_FIELD_MASK:
        return print_field_mask(printer, message);
    case PROTO_VALUE:
        return print_value(printer, message);
    case PROTO_WRAPPER:
        return print_field(printer, &type->fields[0], message);
    case PROTO_ORDINARY:
        break;
    }
    output_byte(printer->out, '{');
    if (!print_members(printer, type, message))
        return false;
    output_byte(printer->out, '}');
    return true;
}

/* Prints the topmost message, and discards its index. */
static bool print_message(struct printer *printer, const struct proto_message *type,
                          struct span message) {
    if (!enter_message(printer) || !print_contents(printer, type, message))
        return false;
    printer->depth--;
    discard(printer, message);
    return printer_has_room(printer, 0);
}

/* A field that is absent is printed as its default. */
static bool print_root(struct printer *printer, const struct proto_message *type,
                       struct text wire) {
    uint32_t number = printer->options.field;
    if (!number)
        return print_piece(printer, type, wire);
    const struct proto_field *field = proto_field_by_number(type, number);
    if (!field)
        return JSON_FAIL_NO_FIELD(&printer->error, type, number);
    struct span message;
    return enter_message(printer) && index_piece(printer, type, wire, &message) &&
           print_field(printer, field, runs_find(&printer->runs, message, number)) &&
           printer_has_room(printer, 0);
}

struct status protobuf_to_json(const struct proto_message *type, struct text wire,
                               struct json_options options, struct string *json) {
    if (wire.length > WIRE_MAX_SIZE)
        return status_new(RPC_INVALID_ARGUMENT, "a message cannot be 2 GiB or larger");

    struct printer printer; /* Set field by field, to avoid zeroing its scratch space. */
    printer.options = json_options_with_defaults(options, type);
    printer.out = json;
    printer.start = json->length;
    printer.depth = 0;
    printer.has_skipped = false;
    printer.runs.wire = wire.data;
    printer.runs.unknowns = options.unknowns;
    scratch_init(&printer.runs.stack, sizeof(struct run));
    scratch_init(&printer.entries, sizeof(struct entry));
    json_error_init(&printer.error, options.progress);

    struct status status = {0};
    bool is_printed = print_root(&printer, type, wire) &&
                      (!printer.has_skipped || JSON_FAIL_UNKNOWN_ANY(&printer.error));
    if (!is_printed) {
        status = json_error_take(&printer.error, "");
        output_rewind(json, printer.start);
    }
    scratch_fini(&printer.entries);
    scratch_fini(&printer.runs.stack);
    return status;
}
