/* The types of test/protobuf/, and ways to transcode them, for the tests in this folder. */
#pragma once

#include "rpc/protobuf/json.h"
#include "test/support/unit.h"

#include <stdio.h>

static struct {
    struct string protoset;
    struct proto_pool *pool;
    struct string wire, json; /* The latest result in each direction. */
} fixture;

#define assert_ok(call) assert_status(call, RPC_OK, "")
#define assert_invalid(call, message) assert_status(call, RPC_INVALID_ARGUMENT, message)
/* Frees the status that the call returns. */
#define assert_status(call, expected_code, expected_message)     \
    do {                                                         \
        struct status outcome = (call);                          \
        assert_text(status_message(&outcome), expected_message); \
        assert_int_equal(outcome.code, expected_code);           \
        status_fini(&outcome);                                   \
    } while (0)

static inline int fixture_set_up(void **state) {
    char block[4096];
    FILE *file = fopen(TEST_PROTOSET, "rb");
    CHECK(file);
    for (size_t length; (length = fread(block, 1, sizeof block, file));)
        string_add(&fixture.protoset, (struct text){block, length});
    fclose(file);
    fixture.pool = proto_pool_new(NULL);
    assert_ok(proto_pool_add_set(fixture.pool, string_text(&fixture.protoset)));
    assert_ok(proto_pool_link(fixture.pool));
    return 0;
}

static inline int fixture_tear_down(void **state) {
    proto_pool_free(fixture.pool);
    string_fini(&fixture.protoset);
    string_fini(&fixture.wire);
    string_fini(&fixture.json);
    return 0;
}

static inline const struct proto_message *type_named(const char *name) {
    const struct proto_message *type = proto_pool_message(fixture.pool, text_of(name));
    CHECK(type);
    return type;
}

static inline struct status from_json_with(const char *type, const char *json,
                                           struct json_options options) {
    output_rewind(&fixture.wire, 0);
    return protobuf_from_json(type_named(type), text_of(json), options, &fixture.wire);
}

static inline struct status from_json(const char *type, const char *json) {
    return from_json_with(type, json, (struct json_options){0});
}

static inline struct status to_json(const char *type, struct text wire) {
    output_rewind(&fixture.json, 0);
    return protobuf_to_json(type_named(type), wire, (struct json_options){0}, &fixture.json);
}

/* Lets a test write JSON with ' for ". Valid until the fourth call from now. */
static inline const char *quoted(const char *text) {
    static char copies[4][512];
    static size_t calls;
    char *copy = copies[calls++ % LENGTH(copies)];
    CHECK(snprintf(copy, sizeof *copies, "%s", text) < (int)sizeof *copies);
    for (char *at = copy; (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

static inline void assert_prints(const char *type, struct text wire, const char *json) {
    assert_ok(to_json(type, wire));
    assert_text(string_text(&fixture.json), quoted(json));
}
