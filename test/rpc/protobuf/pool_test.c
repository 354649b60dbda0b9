#include "rpc/protobuf/pool.h"

#include "test/rpc/protobuf/fixture.h"

/* Builds a FileDescriptorProto from JSON. descriptor.proto is among the fixture's types. */
static struct text file_from(const char *json) {
    assert_ok(from_json("google.protobuf.FileDescriptorProto", quoted(json)));
    return string_text(&fixture.wire);
}

static struct status load(struct text file) {
    struct proto_pool *pool = proto_pool_new(NULL);
    struct status status = proto_pool_add_file(pool, file);
    if (status.code == RPC_OK)
        status = proto_pool_link(pool);
    proto_pool_free(pool);
    return status;
}

static struct text file_of(const char *symbol) {
    const struct proto_file *file = proto_pool_file_of_symbol(fixture.pool, text_of(symbol));
    return file ? file->name : (struct text){0};
}

static void a_method_is_found_by_its_path(void **state) {
    const struct proto_method *watch = proto_pool_method(fixture.pool, TEXT("/shop.Catalog/Watch"));
    assert_text(watch->path, "/shop.Catalog/Watch");
    assert_ptr_equal(watch->input, type_named("shop.Query"));
    assert_ptr_equal(watch->output, type_named("shop.Page"));
    assert_true(watch->is_server_streaming && !watch->is_client_streaming);
    assert_true(proto_pool_method(fixture.pool, TEXT("/shop.Catalog/Load"))->is_client_streaming);
    assert_int_equal(proto_pool_service_count(fixture.pool), 1);
    assert_ptr_equal(proto_pool_service_at(fixture.pool, 0), watch->service);

    const char *wrong[] = {
        "", "/", "shop.Catalog/Find", "/shop.Catalog", "/shop.Catalog/Find/", "/shop.Page/Find"};
    for (size_t i = 0; i < LENGTH(wrong); i++)
        assert_null(proto_pool_method(fixture.pool, text_of(wrong[i])));
}

static void every_kind_of_symbol_leads_to_its_file(void **state) {
    assert_text(file_of("shop.Catalog"), "shop.proto");
    assert_text(file_of("shop.Catalog.Find"), "shop.proto");
    assert_text(file_of("shop.Page.bytes_read"), "shop.proto");
    assert_text(file_of("legacy.Record.Level"), "legacy.proto");
    assert_text(file_of("legacy.Holder.parent"), "legacy.proto");
    assert_text(file_of("google.protobuf.Any"), "google/protobuf/any.proto");
    assert_text(file_of("shop.Catalog.Lose"), "(absent)");
    assert_text(file_of(""), "(absent)");
    assert_text(proto_pool_file_of_extension(fixture.pool, TEXT("legacy.Record"), 101)->name,
                "legacy.proto");
    assert_null(proto_pool_file_of_extension(fixture.pool, TEXT("legacy.Record"), 1));
    const struct proto_message *type = proto_pool_message(fixture.pool, TEXT("kinds.Scalars"));
    assert_int_equal(proto_field_by_name(type, TEXT("color"))->enumeration->value_count, 5);
    assert_null(proto_pool_message(fixture.pool, TEXT("kinds.Color")));
}

static void following_missing_imports_completes_a_pool(void **state) {
    struct proto_pool *pool = proto_pool_new(NULL);
    const struct proto_file *original = proto_pool_file(fixture.pool, TEXT("kinds.proto"));
    for (struct text name = original->name; name.data; name = proto_pool_next_missing(pool)) {
        assert_ok(proto_pool_add_file(pool, proto_pool_file(fixture.pool, name)->serialized));
        assert_ok(proto_pool_add_file(pool, original->serialized)); /* A repeat is ignored. */
    }
    assert_ok(proto_pool_link(pool));
    assert_int_equal(proto_pool_file_count(pool), 1 + original->import_count);
    const struct proto_file *copy = proto_pool_file(pool, original->name);
    assert_true(text_equals(copy->serialized, original->serialized));
    assert_text(copy->imports[0], "google/protobuf/any.proto");
    proto_pool_free(pool);
}

static void a_missing_import_matters_only_if_its_types_are_used(void **state) {
    assert_ok(load(file_from("{'name':'a','dependency':['a','options.proto']}")));
    assert_invalid(load(file_from("{'name':'a','dependency':['b'],'messageType':[{'name':'M',"
                                  "'field':[{'name':'f','number':1,'typeName':'.B'}]}]}")),
                   "a: M uses \".B\", which is not defined, and this import is missing: b");
}

static void relative_names_resolve_and_json_names_are_derived(void **state) {
    struct proto_pool *pool = proto_pool_new(NULL);
    assert_ok(proto_pool_add_file(
        pool, file_from("{'name':'a','package':'p.q','enumType':[{'name':'E'}],'messageType':["
                        "{'name':'N'},{'name':'M','nestedType':[{'name':'N'}],'field':["
                        "{'name':'near_one','number':1,'typeName':'N'},"
                        "{'name':'e','number':2,'typeName':'q.E'}]}]}")));
    assert_ok(proto_pool_link(pool));
    const struct proto_message *type = proto_pool_message(pool, TEXT("p.q.M"));
    assert_text(proto_field_by_name(type, TEXT("nearOne"))->message->full_name, "p.q.M.N");
    assert_text(proto_field_by_number(type, 2)->enumeration->full_name, "p.q.E");
    proto_pool_free(pool);
}

static void the_fallback_serves_only_any(void **state) {
    struct proto_pool *pool = proto_pool_new(fixture.pool);
    assert_ok(proto_pool_link(pool));
    assert_ptr_equal(proto_pool_any_type(pool, TEXT("a.b/c/shop.Item")), type_named("shop.Item"));
    assert_null(proto_pool_any_type(pool, TEXT("shop.Item")));
    assert_null(proto_pool_message(pool, TEXT("shop.Item")));
    proto_pool_free(pool);
}

#define MESSAGE(body) "{'name':'a','messageType':[{'name':'M'," body "}]}"
#define FIELDS(list) MESSAGE("'field':[" list "]")

static void a_bad_descriptor_is_refused_with_its_cause(void **state) {
    static const char *const cases[][2] = {
        {"{}", "descriptors: a file has no valid name"},
        {"{'name':'a','dependency':['']}", "a: an import has no valid name"},
        {"{'name':'a','package':'p q'}", "a: 'p q' is not a valid name"},
        {"{'name':'a','messageType':[{}]}", "a: '' is not a valid name"},
        {"{'name':'a','messageType':[{'name':'M'}],'enumType':[{'name':'M'}]}",
         "a: M is already defined in a"},
        {"{'name':'a','enumType':[{'name':'E','value':[{'name':'X'},{'name':'X'}]}]}",
         "a: E has two members named X"},
        {"{'name':'a','service':[{'name':'S','method':[{'name':'Do','inputType':'.S'}]}]}",
         "a: S uses '.S', which is not a message"},
        {"{'name':'a','extension':[{'name':'x','number':1,'type':5}]}",
         "a: x uses '', which is not defined"},
        {FIELDS("{'name':'f','type':5}"), "a: M.f: its number is out of range"},
        {FIELDS("{'name':'f','number':-1,'type':5}"), "a: M.f: its number is out of range"},
        {FIELDS("{'name':'f','number':1}"), "a: M.f: it has no valid type"},
        {FIELDS("{'name':'f','number':1,'type':5,'oneofIndex':0}"),
         "a: M.f: it is repeated in a oneof, or its oneof does not exist"},
        {FIELDS("{'name':'f','number':1,'type':5,'jsonName':'\\n'}"),
         "a: M.f: its json_name is too long, or is not text"},
        {FIELDS("{'name':'f','number':1,'type':14,'typeName':'.M'}"),
         "a: M uses '.M', which is not an enum"},
        {FIELDS("{'name':'f','number':1,'type':5},{'name':'g','number':1,'type':5}"),
         "a: M has two fields numbered 1"},
        {FIELDS("{'name':'f','number':1,'type':5},{'name':'f','number':2,'type':5}"),
         "a: M has two fields named f"},
        {MESSAGE("'options':{'mapEntry':true}"), "a: M is not a valid map entry"},
        {"{'name':'a','package':'google.protobuf','messageType':[{'name':'Any'}]}",
         "a: google.protobuf.Any must have the standard fields: string, bytes"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_invalid(load(file_from(cases[i][0])), quoted(cases[i][1]));
}

static void add(struct proto_pool *pool, const char *json) {
    assert_ok(proto_pool_add_file(pool, file_from(json)));
}

static void a_bad_file_does_not_affect_other_files(void **state) {
    const char *cause = "b: \"\" is not a valid name";
    struct proto_pool *pool = proto_pool_new(NULL);
    assert_invalid(proto_pool_add_file(pool, file_from("{'name':'b','messageType':[{'name':'B'}],"
                                                       "'service':[{'name':'S'},{}]}")),
                   cause);
    add(pool, "{'name':'a','messageType':[{'name':'A'}]}");
    assert_invalid(proto_pool_link(pool), cause);
    assert_non_null(proto_pool_message(pool, TEXT("A")));
    assert_null(proto_pool_message(pool, TEXT("B")));
    assert_null(proto_pool_file(pool, TEXT("b")));
    assert_int_equal(proto_pool_service_count(pool), 0);
    proto_pool_free(pool);
}

#define USES(name, type) \
    "{'name':'" name "','field':[{'name':'f','number':1,'typeName':'" type "'}]}"
#define METHOD(type) "{'name':'" type "','inputType':'.Sound','outputType':'." type "'}"

static void a_bad_type_disables_only_the_methods_that_need_it(void **state) {
    const char *cause = "a: Twice is already defined in b";
    struct proto_pool *pool = proto_pool_new(NULL);
    add(pool, "{'name':'b','messageType':[{'name':'Twice'},{'name':'Sound'}]}");
    add(pool,
        "{'name':'a','messageType':[" USES("Before", ".Near") "," USES("Near", ".Gone") "," USES(
            "After", ".Before") "," USES("Twice", ".Sound") ",{'name':'Sound'}]}");
    add(pool, "{'name':'s','service':[{'name':'S','method':[" METHOD("Sound") "," METHOD(
                  "Before") "," METHOD("After") "," METHOD("Twice") "]}]}");
    assert_text(proto_pool_next_missing_type(pool), "Gone");
    assert_text(proto_pool_next_missing_type(pool), "(absent)");
    assert_invalid(proto_pool_link(pool), cause);
    assert_non_null(proto_pool_method(pool, TEXT("/S/Sound")));
    assert_string_equal(proto_pool_method_problem(pool, TEXT("/S/Twice")), cause);
    for (const char *const *path = (const char *[]){"/S/Before", "/S/After", NULL}; *path; path++) {
        assert_null(proto_pool_method(pool, text_of(*path)));
        assert_string_equal(proto_pool_method_problem(pool, text_of(*path)),
                            "a: Near uses \".Gone\", which is not defined");
    }
    proto_pool_free(pool);
}

static void assert_round_trip(const struct proto_pool *pool, const char *json, const char *result) {
    const struct proto_message *type = proto_pool_message(pool, TEXT("M"));
    struct string wire = {0}, printed = {0};
    assert_ok(protobuf_from_json(type, text_of(quoted(json)), (struct json_options){0}, &wire));
    assert_ok(protobuf_to_json(type, string_text(&wire), (struct json_options){0}, &printed));
    assert_text(string_text(&printed), quoted(result));
    string_fini(&wire);
    string_fini(&printed);
}

static void a_symbol_has_the_members_of_all_its_versions(void **state) {
    struct proto_pool *pool = proto_pool_new(NULL);
    add(pool,
        "{'name':'a','enumType':[{'name':'E','value':[{'name':'X'}]}],'service':[{'name':'S'}],"
        "'messageType':[{'name':'M','oneofDecl':[{'name':'o'}],'field':["
        "{'name':'kept','number':1,'type':5,'oneofIndex':0},"
        "{'name':'e','number':2,'typeName':'.E'}]}]}");
    proto_pool_next_version(pool);
    add(pool,
        "{'name':'a','messageType':[{'name':'M','oneofDecl':[{'name':'p'},{'name':'o'}],"
        "'field':[{'name':'renamed','number':1,'type':5},{'name':'e','number':9,'type':5},"
        "{'name':'rival','number':3,'type':5,'oneofIndex':1},"
        "{'name':'free','number':4,'type':5,'oneofIndex':0}]}],"
        "'service':[{'name':'S','method':[{'name':'Do','inputType':'.M','outputType':'.M'}]}]}");
    add(pool, "{'name':'moved','enumType':[{'name':'E','value':[{'name':'Z'},"
              "{'name':'Y','number':1}]}]}");
    assert_ok(proto_pool_link(pool));
    assert_round_trip(pool, "{'renamed':1,'e':1,'free':2}", "{'kept':1,'e':'Y','free':2}");
    assert_round_trip(pool, "{'rival':1,'e':'Z'}", "{'rival':1,'e':'X'}");
    const struct proto_message *type = proto_pool_method(pool, TEXT("/S/Do"))->input;
    assert_int_equal(proto_field_by_number(type, 3)->slot, proto_field_by_number(type, 1)->slot);
    assert_null(proto_field_by_number(type, 9));
    proto_pool_free(pool);
}

static void a_message_set_holds_its_extensions_in_items(void **state) {
    struct proto_pool *pool = proto_pool_new(NULL);
    add(pool, "{'name':'a','messageType':[{'name':'M','options':{'messageSetWireFormat':true}},"
              "{'name':'N','field':[{'name':'n','number':1,'type':5}]}],"
              "'extension':[{'name':'x','number':7,'typeName':'.N','extendee':'.M'}]}");
    assert_ok(proto_pool_link(pool));
    struct string wire = {0};
    assert_ok(protobuf_from_json(proto_pool_message(pool, TEXT("M")),
                                 text_of(quoted("{'[x]':{'n':5}}")), (struct json_options){0},
                                 &wire));
    assert_text(string_text(&wire), "\x0b\x10\x07\x1a\x02\x08\x05\x0c");
    assert_round_trip(pool, "{'[x]':{'n':5}}", "{'[x]':{'n':5}}");
    string_fini(&wire);
    proto_pool_free(pool);
}

static void endless_nesting_is_refused(void **state) {
    struct string file = {0};
    size_t marks[1000];
    wire_add_bytes(&file, 1, TEXT("a"));
    for (size_t i = 0; i < LENGTH(marks); i++) {
        marks[i] = wire_begin(&file, i == 0 ? 4 : 3); /* message_type, then nested_type. */
        wire_add_bytes(&file, 1, TEXT("M"));
    }
    for (size_t i = LENGTH(marks); i--;)
        wire_end(&file, marks[i]);
    assert_invalid(load(string_text(&file)), "a: a name has over 512 bytes or 32 parts");
    string_fini(&file);
}

static void a_damaged_file_links_or_says_why_not(void **state) {
    struct text intact = proto_pool_file(fixture.pool, TEXT("shop.proto"))->serialized;
    uint64_t seed = 1;
    size_t refused = 0, trials = 3000;
    for (size_t i = 0; i < trials; i++) {
        struct string file = {0};
        string_add(&file, intact);
        file.data[unit_random(&seed, (uint32_t)file.length)] = (char)unit_random(&seed, 256);
        struct status status = load(string_text(&file));
        assert_true(status.code == RPC_OK ||
                    (status.code == RPC_INVALID_ARGUMENT && status.message));
        refused += status.code != RPC_OK;
        status_fini(&status);
        string_fini(&file);
    }
    assert_in_range(refused, 1, trials - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_method_is_found_by_its_path),
        cmocka_unit_test(every_kind_of_symbol_leads_to_its_file),
        cmocka_unit_test(following_missing_imports_completes_a_pool),
        cmocka_unit_test(a_missing_import_matters_only_if_its_types_are_used),
        cmocka_unit_test(relative_names_resolve_and_json_names_are_derived),
        cmocka_unit_test(the_fallback_serves_only_any),
        cmocka_unit_test(a_bad_descriptor_is_refused_with_its_cause),
        cmocka_unit_test(a_bad_file_does_not_affect_other_files),
        cmocka_unit_test(a_bad_type_disables_only_the_methods_that_need_it),
        cmocka_unit_test(a_symbol_has_the_members_of_all_its_versions),
        cmocka_unit_test(a_message_set_holds_its_extensions_in_items),
        cmocka_unit_test(endless_nesting_is_refused),
        cmocka_unit_test(a_damaged_file_links_or_says_why_not),
    };
    return cmocka_run_group_tests(tests, fixture_set_up, fixture_tear_down);
}
