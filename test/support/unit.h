/* What every unit test includes: cmocka, and assertions on our own types. */
#pragma once

#include "rpc/base/buffer.h"

/* cmocka.h needs the others first. */
// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on

#define assert_text(text, expected) assert_string_equal(unit_string(text), expected)
#define assert_text_contains(text, part) \
    unit_assert_contains(unit_string(text), part, __FILE__, __LINE__)

/* A NUL-terminated copy, valid until the next call. Absent text reads as "(absent)". */
const char *unit_string(struct text text);
/* A buffer's contents, valid until the next call. */
struct text unit_flatten(const struct buffer *buffer);
void unit_assert_contains(const char *whole, const char *part, const char *file, int line);

/* A seeded generator for property tests: the next number below `bound`. */
uint32_t unit_random(uint64_t *state, uint32_t bound);
