#include "rpc/protobuf/json.h"

#include "test/rpc/protobuf/fixture.h"

static void assert_reads_as(const char *type, const char *json, const char *canonical) {
    assert_ok(from_json(type, quoted(json)));
    assert_prints(type, string_text(&fixture.wire), canonical);
}

static void every_spelling_of_a_value_reads_as_the_canonical_one(void **state) {
    static const char *const cases[][3] = {
        {"kinds.Scalars", "", "{}"},
        {"kinds.Scalars", "\xef\xbb\xbf \r\n", "{}"},
        {"kinds.Scalars", "\xef\xbb\xbf{\r\n'one_int32': '1.5e1'\r\n}\r\n", "{'oneInt32':15}"},
        {"kinds.Scalars", "{'oneUint64':18446744073709551615,'oneInt64':-9223372036854775808}",
         "{'oneInt64':'-9223372036854775808','oneUint64':'18446744073709551615'}"},
        {"kinds.Scalars", "{'oneInt32':0,'oneString':null,'maybeNumber':0}", "{'maybeNumber':0}"},
        {"kinds.Scalars", "{'oneUint32':-0,'oneInt64':0e999999999999999999999}", "{}"},
        {"kinds.Scalars", "{'renamed':1,'color':'CRIMSON'}", "{'color':'RED','other name':1}"},
        {"kinds.Scalars", "{'oneBytes':'-_8'}", "{'oneBytes':'+/8='}"},
        {"kinds.Scalars", "{'\\u006fneString':'\\ud83d\\ude00\\/\\u0000'}",
         "{'oneString':'\xf0\x9f\x98\x80/\\u0000'}"},
        {"kinds.Lists", "{'manyDouble':[1e21,1e20,1e-6,1e-7,-0,1.50,'NaN']}",
         "{'manyDouble':[1e+21,100000000000000000000,0.000001,1e-7,-0.0,1.5,'NaN']}"},
        {"kinds.Maps", "{'byInt32':{'2':'a','-1':'b','2':'c'}}", "{'byInt32':{'-1':'b','2':'c'}}"},
        {"kinds.Tree", "{'text':null,'number':0}", "{'number':0}"},
        {"kinds.Known", "{'time':'2024-03-01T01:00:00.5+02:00','duration':'-0.00001s'}",
         "{'duration':'-0.000010s','time':'2024-02-29T23:00:00.500Z'}"},
        {"kinds.Known", "{'mask':'*','value':null,'list':null}", "{'mask':'*','value':null}"},
        {"kinds.Known", "{'any':{'value':{'@type':'x'},'@type':'/google.protobuf.Struct'}}",
         "{'any':{'@type':'/google.protobuf.Struct','value':{'@type':'x'}}}"},
        {"legacy.Record", "{'[legacy.owner]':'','header':{},'id':0}",
         "{'id':0,'header':{},'[legacy.owner]':''}"},
        {"legacy.Record", "{'[legacy.marks]':['1',2]}", "{'[legacy.marks]':[1,2]}"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_reads_as(cases[i][0], cases[i][1], cases[i][2]);
}

static void bad_json_is_refused_with_its_position(void **state) {
    static const char *const cases[][3] = {
        {"kinds.Tree", "{'children':[{},\n {'lable':1}]}",
         "line 2, column 3: children[1]: kinds.Tree has no field 'lable'"},
        {"kinds.Tree", "{'label':'\xc3\xa9','child':{'label':7}}",
         "line 1, column 31: child.label: expected a string, got a number"},
        {"kinds.Tree", "{'number':1,'text':''}",
         "line 1, column 20: text: another field of the same oneof is already set"},
        {"kinds.Tree", "{'children':[null]}",
         "line 1, column 14: children[0]: expected an object, got null"},
        {"kinds.Tree", "{} {}", "line 1, column 4: expected the end of the input, got an object"},
        {"kinds.Tree",
         "{'label':", "line 1, column 10: label: expected a string, got the end of the input"},
        {"kinds.Tree", "{'label':'a",
         "line 1, column 12: label: a string has no closing quote on its line"},
        {"kinds.Tree", "{'label':'\xff'}", "line 1, column 11: label: a string is not valid UTF-8"},
        {"kinds.Tree", "{'label':'\\ud800'}",
         "line 1, column 11: label: a string has half of a surrogate pair"},
        {"kinds.Scalars", "{'oneInt32':1,'one_int32':1}",
         "line 1, column 15: one_int32: the field is given twice"},
        {"kinds.Scalars", "{'oneInt32':2147483648}",
         "line 1, column 13: oneInt32: 2147483648 is out of range for int32"},
        {"kinds.Scalars", "{'oneInt32':0.5}",
         "line 1, column 13: oneInt32: 0.5 is not a whole number"},
        {"kinds.Scalars", "{'oneFloat':1e39}",
         "line 1, column 13: oneFloat: 1e39 is out of range for float"},
        {"kinds.Scalars", "{'color':'red'}",
         "line 1, column 10: color: 'red' is not a value of kinds.Color"},
        {"kinds.Scalars", "{'oneBytes':'a'}", "line 1, column 13: oneBytes: 'a' is not base64"},
        {"kinds.Maps", "{'byInt32':{'x':''}}",
         "line 1, column 13: byInt32: 'x' is not a valid int32"},
        {"kinds.Maps", "{'byInt32':{'1':[]}}",
         "line 1, column 17: byInt32['1']: expected a string, got an array"},
        {"kinds.Known", "{'time':'2023-02-29T00:00:00Z'}",
         "line 1, column 9: time: '2023-02-29T00:00:00Z' is malformed or out of range: expected a "
         "timestamp such as '2024-05-17T09:30:00Z'"},
        {"kinds.Known", "{'any':{'text':''}}", "line 1, column 9: any: an Any needs a '@type'"},
        {"kinds.Known", "{'any':{'@type':'/no.Such'}}",
         "line 1, column 17: any: '@type' is '/no.Such', which is not the URL of a known type"},
        {"kinds.Known", "{'any':{'@type':'/shop.Item','@type':''}}",
         "line 1, column 37: any: '@type' is given twice"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_invalid(from_json(cases[i][0], quoted(cases[i][1])), quoted(cases[i][2]));
}

static void errors_count_from_the_origin(void **state) {
    struct json_options options = {.origin = {.line = 40, .column = 9}};
    assert_invalid(from_json_with("kinds.Tree", "{,", options),
                   "line 40, column 10: expected a field name in double quotes, got ','");
    assert_invalid(from_json_with("kinds.Tree", "{\n,", options),
                   "line 41, column 1: expected a field name in double quotes, got ','");
}

static void a_large_integer_that_was_a_double_must_be_a_string(void **state) {
    struct json_options options = {.numbers_were_doubles = true};
    const char *exact = "{'oneInt64':-9007199254740991,'oneUint64':'9007199254740993',"
                        "'oneDouble':1e300}";
    assert_ok(from_json_with("kinds.Scalars", quoted(exact), options));
    assert_invalid(from_json_with("kinds.Scalars", "{\"oneInt64\":-9007199254740992}", options),
                   "oneInt64: -9007199254740992 is 2^53 or more, so as a JSON "
                   "number it may have been rounded: send it as a string");
}

static void unusual_wire_bytes_read_as_a_parser_would(void **state) {
    /* Unknown fields and wrong wire types are dropped, and the last scalar counts. */
    assert_prints("kinds.Scalars", TEXT("\x18\x05\xf8\x07\x01\x1a\x01x\x18\x06"), "{'oneInt32':6}");
    assert_prints("kinds.Scalars", TEXT("\x18\x05\x18\x00"), "{}");
    assert_prints("kinds.Lists", TEXT("\x18\x01\x1a\x02\x02\x03\x22\x00\x18\x04"),
                  "{'manyInt32':[1,2,3,4]}");
    /* Setting another member of a oneof forgets what came before. */
    assert_prints("kinds.Tree", TEXT("\x32\x03\x22\x01x\x18\x01\x32\x02\x18\x02\x32\x02\x0a\x00"),
                  "{'branch':{'child':{},'number':2}}");
    assert_prints("kinds.Maps", TEXT("\x0a\x03\x12\x01x\x0a\x02\x08\x00\x2a\x00"),
                  "{'byInt32':{'0':''},'bySint32':{'0':{}}}");
    assert_prints("google.protobuf.FieldMask", TEXT("\x0a\x00\x0a\x03x_y\x0a\x00"), "'xY'");
    assert_prints("legacy.Record", TEXT("\x12\x01\xff"), "{'note':'\xef\xbf\xbd'}");
}

static void bad_wire_bytes_are_refused_with_their_path(void **state) {
    assert_invalid(to_json("kinds.Tree", TEXT("\x12\x00\x12\x03\x0a\x01\x18")),
                   "children[1].child: not a valid kinds.Tree: the message is cut short");
    assert_invalid(to_json("kinds.Maps", TEXT("\x0a\x03\x12\x01\xff")),
                   "byInt32[\"0\"]: a string is not valid UTF-8");
    assert_invalid(to_json("kinds.Lists", TEXT("\x12\x01x")),
                   "manyFloat: not a valid packed field: the message is cut short");
    assert_invalid(to_json("kinds.Known", TEXT("\x0a\x04\x0a\x02/x")),
                   "any: an Any holds \"/x\", which is not the URL of a known type");
    assert_invalid(to_json("kinds.Known", TEXT("\x32\x09\x11\0\0\0\0\0\0\xf0\x7f")),
                   "value: a Value holds NaN or an infinity, which JSON cannot");
}

/* Valid until the next call. */
static const char *nest(const char *opening, const char *core, const char *closing, size_t count) {
    static struct string text;
    text.length = 0;
    for (size_t i = 0; i <= 2 * count; i++)
        string_add(&text, text_of(quoted(i < count ? opening : i == count ? core : closing)));
    return text.data;
}

static void assert_too_deep(struct status status) {
    assert_int_equal(status.code, RPC_INVALID_ARGUMENT);
    assert_text_contains(status_message(&status), "messages are nested more than 100 deep");
    assert_in_range(status_message(&status).length, 0, 400);
    status_fini(&status);
}

static void messages_nest_100_deep_and_no_more(void **state) {
    static const struct {
        const char *type, *opening, *closing;
        struct text wire_prefix;
        uint32_t field;
    } cases[] = {
        {"kinds.Tree", "{'child':", "}", {"", 0}, 1},
        {"kinds.Tree", "{'children':[", "]}", {"", 0}, 2},
        {"google.protobuf.Any",
         "{'value':",
         ",'@type':'/google.protobuf.Any'}",
         {"\x0a\x14/google.protobuf.Any", 22},
         2},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *type = cases[i].type, *opening = cases[i].opening, *closing = cases[i].closing;
        assert_too_deep(from_json(type, nest(opening, "{}", closing, 100)));
        assert_too_deep(from_json(type, nest(opening, "{}", closing, 10000)));
        assert_ok(from_json(type, nest(opening, "{}", closing, 99)));
        assert_ok(to_json(type, string_text(&fixture.wire)));
        struct string deeper = {0};
        string_add(&deeper, cases[i].wire_prefix);
        wire_add_bytes(&deeper, cases[i].field, string_text(&fixture.wire));
        assert_too_deep(to_json(type, string_text(&deeper)));
        string_fini(&deeper);
    }
    assert_too_deep(from_json("google.protobuf.Value", nest("[", "", "", 100000)));
}

static void nested_lengths_of_every_width_are_right(void **state) {
    static const size_t lengths[] = {100, 125, 126, 16300, 16381};
    for (size_t i = 0; i < LENGTH(lengths); i++) {
        struct string json = {0};
        string_add(&json, text_of(nest("{'children':[{},", "", "", 40)));
        string_printf(&json, "{\"label\":\"%*s\"}", (int)lengths[i], "");
        string_add(&json, text_of(nest("", "", ",{'child':{}}],'label':'x'}", 40)));
        assert_ok(from_json("kinds.Tree", json.data));
        assert_ok(to_json("kinds.Tree", string_text(&fixture.wire)));
        assert_string_equal(fixture.json.data, json.data);
        string_fini(&json);
    }
}

static void output_is_appended_within_its_limit_or_not_at_all(void **state) {
    const struct proto_message *type = type_named("shop.Query");
    struct text json = TEXT("{\"text\":\"abc\"}"), wire = TEXT("\n\003abc");
    struct string out = {0};
    string_add(&out, TEXT("<"));
    assert_status(protobuf_to_json(type, wire, (struct json_options){.max_size = 13}, &out),
                  RPC_RESOURCE_EXHAUSTED, "the transcoded message is larger than 13 bytes");
    assert_status(protobuf_from_json(type, json, (struct json_options){.max_size = 4}, &out),
                  RPC_RESOURCE_EXHAUSTED,
                  "line 1, column 14: the transcoded message is larger than 4 bytes");
    assert_string_equal(out.data, "<");
    assert_ok(protobuf_to_json(type, wire, (struct json_options){.max_size = 14}, &out));
    assert_ok(protobuf_from_json(type, json, (struct json_options){.max_size = 5}, &out));
    assert_string_equal(out.data, "<{\"text\":\"abc\"}\n\003abc");
    string_fini(&out);
}

static void an_any_is_resolved_in_the_pool_that_the_caller_names(void **state) {
    struct proto_pool *empty = proto_pool_new(NULL);
    assert_ok(proto_pool_link(empty));
    assert_invalid(
        from_json_with("google.protobuf.Any", quoted("{'@type':'/shop.Item'}"),
                       (struct json_options){.any_types = empty}),
        quoted("line 1, column 10: '@type' is '/shop.Item', which is not the URL of a known type"));
    proto_pool_free(empty);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_value_reads_as_the_canonical_one),
        cmocka_unit_test(bad_json_is_refused_with_its_position),
        cmocka_unit_test(errors_count_from_the_origin),
        cmocka_unit_test(a_large_integer_that_was_a_double_must_be_a_string),
        cmocka_unit_test(unusual_wire_bytes_read_as_a_parser_would),
        cmocka_unit_test(bad_wire_bytes_are_refused_with_their_path),
        cmocka_unit_test(messages_nest_100_deep_and_no_more),
        cmocka_unit_test(nested_lengths_of_every_width_are_right),
        cmocka_unit_test(output_is_appended_within_its_limit_or_not_at_all),
        cmocka_unit_test(an_any_is_resolved_in_the_pool_that_the_caller_names),
    };
    return cmocka_run_group_tests(tests, fixture_set_up, fixture_tear_down);
}
