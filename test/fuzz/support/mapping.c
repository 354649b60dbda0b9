#include "test/fuzz/support/mapping.h"

#include "rpc/protobuf/json.h"

#include <stdio.h>

typedef struct status converter(const struct proto_message *type, struct text input,
                                struct json_options options, struct string *output);

const struct proto_message *mapping_take_type(struct text *input) {
    static const char *const names[] = {"kinds.Scalars", "kinds.Lists",          "kinds.Maps",
                                        "kinds.Tree",    "kinds.Known",          "legacy.Record",
                                        "shop.Page",     "google.protobuf.Value"};
    const char *name = names[fuzz_take_byte(input) % LENGTH(names)];
    const struct proto_message *type = proto_pool_message(fuzz_pool(), text_of(name));
    CHECK(type);
    return type;
}

/* An output over the size limit must fail, and a failure must leave the string unchanged. */
static bool convert(converter *run, const struct proto_message *type, struct text input,
                    struct string *output) {
    struct text isolated = fuzz_isolate(input);
    bool is_ok =
        fuzz_succeeded(run(type, isolated, (struct json_options){0}, output), RPC_INVALID_ARGUMENT);
    size_t length = output->length;
    CHECK(is_ok || length == 0);
    if (length > 1) {
        struct json_options tight = {.max_size = length - 1};
        CHECK(!fuzz_succeeded(run(type, isolated, tight, output), RPC_RESOURCE_EXHAUSTED));
        CHECK(output->length == length);
    }
    fuzz_release(isolated);
    return is_ok;
}

static void must_convert(converter *run, const struct proto_message *type, struct text input,
                         struct string *output) {
    struct status status = run(type, input, (struct json_options){0}, output);
    if (status.code)
        fprintf(stderr, "%.*s\n%s\n", TEXT_ARGS(input), status_message(&status).data);
    CHECK(status.code == RPC_OK);
}

bool mapping_check_wire(const struct proto_message *type, struct text wire) {
    struct string json = {0}, canonical = {0}, again = {0};
    bool is_message = convert(protobuf_to_json, type, wire, &json);
    if (is_message) {
        CHECK(fuzz_is_utf8(string_text(&json)) && strcspn(json.data, "\r\n") == json.length);
        must_convert(protobuf_from_json, type, string_text(&json), &canonical);
        must_convert(protobuf_to_json, type, string_text(&canonical), &again);
        CHECK_SAME(string_text(&json), string_text(&again));
    }
    string_fini(&json);
    string_fini(&canonical);
    string_fini(&again);
    return is_message;
}

bool mapping_check_json(const struct proto_message *type, struct text json) {
    struct string wire = {0}, printed = {0};
    bool is_accepted = convert(protobuf_from_json, type, json, &wire);
    if (is_accepted) {
        must_convert(protobuf_to_json, type, string_text(&wire), &printed);
        CHECK(mapping_check_wire(type, string_text(&wire)));
    }
    string_fini(&wire);
    string_fini(&printed);
    return is_accepted;
}
