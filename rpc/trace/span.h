/* Spans, and their encoding as OTLP. A tracer and its spans belong to one loop. A span is a plain
 * value that borrows only its tracer, and nothing is written until it ends. */
#pragma once

#include "rpc/loop/loop.h"
#include "rpc/trace/context.h"

/* Collects one loop's finished spans. Its owner empties `spans` and resets the counts. */
struct tracer {
    struct loop *loop;
    struct task *on_span; /* Deferred whenever a span has been added or dropped. */
    struct string spans;  /* The repeated field ScopeSpans.spans. */
    size_t count, dropped;
    uint64_t random;
};

/* Later spans are dropped. Collectors accept messages of up to 4 MiB by default. */
enum { TRACER_CAPACITY = 3 << 20 };

void tracer_init(struct tracer *tracer, struct loop *loop, struct task *on_span);
/* Uniform, but not secret. */
uint64_t tracer_random(struct tracer *tracer);
/* Adds an ExportTraceServiceRequest up to its spans. `tracer->spans` must follow it. */
void tracer_write_envelope(const struct tracer *tracer, struct text service, struct string *out);

enum span_kind { SPAN_INTERNAL = 1, SPAN_SERVER, SPAN_CLIENT };

struct span {
    struct tracer *tracer;
    enum span_kind kind;
    struct trace_context context;
    bool has_parent;
    uint8_t parent_id[SPAN_ID_SIZE];
    int64_t start_ns;
    int64_t wall_offset_ns; /* From the loop's clock to Unix time. A child has its parent's. */
};

/* A NULL `caller` starts a new trace. */
struct span span_of_server(struct tracer *tracer, const struct trace_context *caller,
                           int64_t start_ns);
struct span span_of_child(const struct span *parent, enum span_kind kind, int64_t start_ns);

/* Writes one span: begin it, add its attributes, then finish it, with no other span in between. */
struct span_writer {
    struct tracer *tracer;
    size_t mark;
};

/* Returns false, and counts the span as dropped, if the tracer is full. */
MUST_USE bool span_write_begin(struct span_writer *writer, const struct span *span,
                               struct text name, int64_t end_ns);
/* Skips an empty value. Text is shortened, and is cut at any byte that is not UTF-8. */
void span_write_text(struct span_writer *writer, struct text key, struct text value);
void span_write_number(struct span_writer *writer, struct text key, uint64_t value);
void span_write_error(struct span_writer *writer, struct text message);
void span_write_finish(struct span_writer *writer);
