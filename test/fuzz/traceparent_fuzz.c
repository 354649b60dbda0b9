/* The traceparent header. */
#include "rpc/trace/context.h"
#include "test/fuzz/support/fuzz.h"

void fuzz_set_up(void) {}

/* A value that is accepted is written back with the same ids, in a form that reads the same. */
void fuzz_one(struct text input) {
    enum { IDS_AT = 2, IDS_SIZE = 51 };
    struct trace_context context, again;
    if (!trace_context_parse(input, &context))
        return;
    char storage[TRACEPARENT_SIZE];
    struct text written = trace_context_format(&context, storage);
    CHECK(memcmp(written.data + IDS_AT, input.data + IDS_AT, IDS_SIZE) == 0);
    CHECK(input.length == TRACEPARENT_SIZE || !text_starts_with(input, TEXT("00")));
    CHECK(trace_context_parse(written, &again) && memcmp(&context, &again, sizeof again) == 0);
}
