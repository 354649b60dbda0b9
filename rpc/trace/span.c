#include "rpc/trace/span.h"

#include "rpc/protobuf/wire.h"
#include "rpc/upstream/channel.h"

#include <sys/random.h>
#include <time.h>

enum { LONGEST_TEXT = 512 };

/* Field numbers and values in OpenTelemetry's trace_service.proto and its imports. */
enum {
    REQUEST_RESOURCE_SPANS = 1,
    RESOURCE_SPANS_RESOURCE = 1,
    RESOURCE_SPANS_SCOPE_SPANS = 2,
    RESOURCE_ATTRIBUTES = 1,
    SCOPE_SPANS_SCOPE = 1,
    SCOPE_SPANS_SPANS = 2,
    SCOPE_NAME = 1,
    SCOPE_VERSION = 2,
    SPAN_TRACE_ID = 1,
    SPAN_ID = 2,
    SPAN_PARENT_ID = 4,
    SPAN_NAME = 5,
    SPAN_KIND = 6,
    SPAN_START = 7,
    SPAN_END = 8,
    SPAN_ATTRIBUTES = 9,
    SPAN_STATUS = 15,
    SPAN_FLAGS = 16,
    FLAG_KNOWS_IF_REMOTE = 0x100,
    FLAG_PARENT_IS_REMOTE = 0x200,
    SPAN_STATUS_MESSAGE = 2,
    SPAN_STATUS_CODE = 3,
    SPAN_STATUS_ERROR = 2,
    ATTRIBUTE_KEY = 1,
    ATTRIBUTE_VALUE = 2,
    VALUE_STRING = 1,
    VALUE_INTEGER = 3,
};

static int64_t wall_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

void tracer_init(struct tracer *tracer, struct loop *loop, struct task *on_span) {
    *tracer = (struct tracer){.loop = loop, .on_span = on_span};
    if (getrandom(&tracer->random, sizeof tracer->random, GRND_NONBLOCK) != sizeof tracer->random)
        tracer->random = rendezvous_mix((uintptr_t)tracer) ^ (uint64_t)wall_now();
}

/* SplitMix64. */
uint64_t tracer_random(struct tracer *tracer) {
    return rendezvous_mix(tracer->random += UINT64_C(0x9e3779b97f4a7c15));
}

/* Fills 8 bytes. An id of only zeros is invalid. */
static void make_id(struct tracer *tracer, uint8_t *out) {
    uint64_t id = tracer_random(tracer);
    id += !id;
    memcpy(out, &id, sizeof id);
}

struct span span_of_child(const struct span *parent, enum span_kind kind, int64_t start_ns) {
    struct span span = *parent;
    span.kind = kind;
    span.start_ns = start_ns;
    span.has_parent = true;
    memcpy(span.parent_id, parent->context.span_id, SPAN_ID_SIZE);
    make_id(span.tracer, span.context.span_id);
    return span;
}

struct span span_of_server(struct tracer *tracer, const struct trace_context *caller,
                           int64_t start_ns) {
    struct span parent = {.tracer = tracer,
                          .context =
                              caller ? *caller : (struct trace_context){.flags = TRACE_SAMPLED},
                          .wall_offset_ns = wall_now() - loop_now(tracer->loop)};
    for (size_t i = 0; !caller && i < TRACE_ID_SIZE; i += sizeof(uint64_t))
        make_id(tracer, parent.context.trace_id + i);
    struct span span = span_of_child(&parent, SPAN_SERVER, start_ns);
    span.has_parent = caller != NULL;
    return span;
}

/* Encoding. */

/* One string that is not UTF-8 would make a collector refuse the whole batch. */
static void add_string(struct string *out, uint32_t number, struct text text) {
    text = text_clip(text, LONGEST_TEXT);
    text.length = text_utf8_length(text);
    wire_add_bytes(out, number, text);
}

static void add_id(struct string *out, uint32_t number, const uint8_t *id, size_t size) {
    wire_add_bytes(out, number, (struct text){(const char *)id, size});
}

static void add_fixed(struct string *out, uint32_t number, enum wire_type type, uint64_t value) {
    wire_write_tag(out, number, type);
    wire_write_value(out, type, value);
}

/* The value is `text`, or `integer` if `text` is absent. */
static void add_attribute(struct string *out, uint32_t number, struct text key, struct text text,
                          uint64_t integer) {
    size_t attribute = wire_begin(out, number);
    wire_add_bytes(out, ATTRIBUTE_KEY, key);
    size_t value = wire_begin(out, ATTRIBUTE_VALUE);
    if (text.data)
        add_string(out, VALUE_STRING, text);
    else
        wire_add_varint(out, VALUE_INTEGER, integer);
    wire_end(out, value);
    wire_end(out, attribute);
}

void tracer_write_envelope(const struct tracer *tracer, struct text service, struct string *out) {
    struct string scope = {0}, resource = {0};
    size_t mark = wire_begin(&scope, SCOPE_SPANS_SCOPE);
    wire_add_bytes(&scope, SCOPE_NAME, TEXT("fangate"));
    wire_add_bytes(&scope, SCOPE_VERSION, TEXT(FANGATE_VERSION));
    wire_end(&scope, mark);

    mark = wire_begin(&resource, RESOURCE_SPANS_RESOURCE);
    add_attribute(&resource, RESOURCE_ATTRIBUTES, TEXT("service.name"), service, 0);
    add_attribute(&resource, RESOURCE_ATTRIBUTES, TEXT("service.version"), TEXT(FANGATE_VERSION),
                  0);
    wire_end(&resource, mark);
    wire_add_length(&resource, RESOURCE_SPANS_SCOPE_SPANS, scope.length + tracer->spans.length);
    string_add(&resource, string_text(&scope));

    wire_add_length(out, REQUEST_RESOURCE_SPANS, resource.length + tracer->spans.length);
    string_add(out, string_text(&resource));
    out->is_broken |= scope.is_broken || resource.is_broken;
    string_fini(&scope);
    string_fini(&resource);
}

bool span_write_begin(struct span_writer *writer, const struct span *span, struct text name,
                      int64_t end_ns) {
    struct tracer *tracer = span->tracer;
    struct string *out = &tracer->spans;
    loop_defer(tracer->loop, tracer->on_span);
    if (out->length >= TRACER_CAPACITY) {
        tracer->dropped++;
        return false;
    }
    *writer = (struct span_writer){tracer, wire_begin(out, SCOPE_SPANS_SPANS)};
    add_id(out, SPAN_TRACE_ID, span->context.trace_id, TRACE_ID_SIZE);
    add_id(out, SPAN_ID, span->context.span_id, SPAN_ID_SIZE);
    if (span->has_parent)
        add_id(out, SPAN_PARENT_ID, span->parent_id, SPAN_ID_SIZE);
    add_string(out, SPAN_NAME, name);
    wire_add_varint(out, SPAN_KIND, span->kind);
    add_fixed(out, SPAN_START, WIRE_FIXED64, (uint64_t)(span->start_ns + span->wall_offset_ns));
    add_fixed(out, SPAN_END, WIRE_FIXED64, (uint64_t)(end_ns + span->wall_offset_ns));
    bool is_remote = span->has_parent && span->kind == SPAN_SERVER;
    add_fixed(out, SPAN_FLAGS, WIRE_FIXED32,
              span->context.flags | FLAG_KNOWS_IF_REMOTE |
                  (is_remote ? FLAG_PARENT_IS_REMOTE : 0U));
    return true;
}

void span_write_text(struct span_writer *writer, struct text key, struct text value) {
    if (value.length)
        add_attribute(&writer->tracer->spans, SPAN_ATTRIBUTES, key, value, 0);
}

void span_write_number(struct span_writer *writer, struct text key, uint64_t value) {
    add_attribute(&writer->tracer->spans, SPAN_ATTRIBUTES, key, (struct text){0}, value);
}

void span_write_error(struct span_writer *writer, struct text message) {
    struct string *out = &writer->tracer->spans;
    size_t mark = wire_begin(out, SPAN_STATUS);
    add_string(out, SPAN_STATUS_MESSAGE, message);
    wire_add_varint(out, SPAN_STATUS_CODE, SPAN_STATUS_ERROR);
    wire_end(out, mark);
}

void span_write_finish(struct span_writer *writer) {
    wire_end(&writer->tracer->spans, writer->mark);
    writer->tracer->count++;
}
