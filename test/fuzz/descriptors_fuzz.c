/* Fuzzes descriptor loading, and conversions with the resulting types. The input is a
 * FileDescriptorSet with three extra fields: a message and a JSON text to try on each method, and a
 * second set to add as a later version. */
#include "rpc/merge/merge.h"
#include "rpc/protobuf/json.h"
#include "rpc/protobuf/schema.h"
#include "test/fuzz/support/fuzz.h"

enum { SAMPLE_WIRE = 2, SAMPLE_JSON = 3, LATER_VERSION = 4, MAX_METHODS = 4 };

void fuzz_set_up(void) {}

static void check_type(const struct proto_pool *pool, const struct proto_message *type) {
    CHECK(proto_pool_message(pool, type->full_name) == type);
    CHECK(proto_pool_file_of_symbol(pool, type->full_name) == type->file);
    CHECK(proto_pool_file(pool, type->file->name));
    for (const struct proto_field *field = type->fields; field < type->fields + type->field_count;
         field++) {
        CHECK(proto_field_by_number(type, field->number) == field);
        CHECK(proto_field_by_name(type, field->json_name) &&
              proto_field_by_name(type, field->name));
        CHECK(field->slot < type->field_count);
        CHECK(!field->message == (field->type != PROTO_MESSAGE && field->type != PROTO_GROUP));
        CHECK(!field->enumeration == (field->type != PROTO_ENUM));
        CHECK(!field->is_extension ||
              proto_pool_file_of_extension(pool, type->full_name, field->number) == field->file);
    }
}

static void try_samples(const struct proto_message *type, struct text wire, struct text json) {
    struct string printed = {0}, read = {0};
    struct unknowns unknowns = {0};
    struct json_options options = {.unknowns = &unknowns};
    if (fuzz_succeeded(protobuf_to_json(type, wire, options, &printed), RPC_INVALID_ARGUMENT))
        json = json.length ? json : string_text(&printed);
    CHECK(fuzz_is_utf8(string_text(&printed)));
    if (fuzz_succeeded(protobuf_from_json(type, json, options, &read), RPC_INVALID_ARGUMENT)) {
        struct wire_reader reader = {.rest = string_text(&read)};
        for (struct wire_field field; wire_next(&reader, &field);)
            CHECK(type->is_message_set || proto_field_by_number(type, field.number));
        CHECK(!reader.error);
    }
    string_fini(&printed);
    string_fini(&read);
    unknowns_fini(&unknowns);
}

static void try_merge(const struct proto_method *method, struct text wire) {
    struct merge_rules rules = {.field = TEXT("hits"),
                                .by = &(struct merge_sort_key){.path = TEXT("score")},
                                .by_count = 1,
                                .reducers = &(struct merge_reducer){MERGE_SUM, TEXT("total")},
                                .reducer_count = 1};
    struct merge_plan *plan;
    if (!fuzz_succeeded(merge_plan_new(&rules, method, NULL, &plan), RPC_INVALID_ARGUMENT))
        CHECK(merge_plan_new(&(struct merge_rules){0}, method, NULL, &plan).code == RPC_OK);
    struct string merged = {0};
    struct status status = merge_apply(plan, (struct merge_page){.end = 2},
                                       (struct text[]){wire, wire}, 2, wire.length, &merged);
    bool is_about_both = status.code == RPC_OUT_OF_RANGE || status.code == RPC_FAILED_PRECONDITION;
    fuzz_succeeded(status, is_about_both ? status.code : RPC_INTERNAL);
    string_fini(&merged);
    merge_plan_release(plan);
}

/* As with reflection, the valid parts of an invalid set are used. */
static struct schema *load(struct text input) {
    struct proto_pool *pool = proto_pool_new(fuzz_pool());
    CHECK(pool);
    fuzz_succeeded(proto_pool_add_set(pool, input), RPC_INVALID_ARGUMENT);
    proto_pool_next_version(pool);
    fuzz_succeeded(proto_pool_add_set(pool, wire_find_bytes(input, LATER_VERSION)),
                   RPC_INVALID_ARGUMENT);
    fuzz_succeeded(proto_pool_link(pool), RPC_INVALID_ARGUMENT);
    return schema_new(pool, (struct text){0});
}

void fuzz_one(struct text input) {
    struct schema *schema = load(input);
    CHECK(schema);
    struct text wire = fuzz_isolate(wire_find_bytes(input, SAMPLE_WIRE));
    struct text json = fuzz_isolate(wire_find_bytes(input, SAMPLE_JSON));
    size_t tried = 0;
    for (size_t i = 0; i < schema->service_count; i++) {
        for (size_t j = 0; j < schema->services[i]->method_count && tried++ < MAX_METHODS; j++) {
            const struct proto_method *method = &schema->services[i]->methods[j];
            CHECK(proto_pool_method(schema->pool, method->path) ==
                  (method->problem ? NULL : method));
            if (method->problem)
                continue;
            check_type(schema->pool, method->input);
            check_type(schema->pool, method->output);
            try_samples(method->input, wire, json);
            try_merge(method, wire);
        }
    }
    fuzz_release(wire);
    fuzz_release(json);
    schema_release(schema);
}
