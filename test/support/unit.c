#include "test/support/unit.h"

#include "rpc/base/string.h"

const char *unit_string(struct text text) {
    static struct string copy;
    copy.length = 0;
    string_add(&copy, text.data ? text : TEXT("(absent)"));
    return copy.data;
}

struct text unit_flatten(const struct buffer *buffer) {
    static struct string copy;
    copy.length = 0;
    buffer_peek(buffer, string_extend(&copy, buffer->length), buffer->length);
    return string_text(&copy);
}

void unit_assert_contains(const char *whole, const char *part, const char *file, int line) {
    if (strstr(whole, part))
        return;
    print_error("\"%s\" is not in \"%s\"\n", part, whole);
    _fail(file, line);
}

uint32_t unit_random(uint64_t *state, uint32_t bound) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(((*state >> 32) * bound) >> 32);
}
