#include "rpc/codecs/codec.h"
#include "test/support/stepped_loop.h"
#include "test/support/unit.h"

extern const struct codec grpc_codec, json_codec, http_codec;

static const struct example {
    const char *method, *path, *content_type;
    const struct codec *codec;
    enum rpc_code code; /* From codec_check. */
    uint16_t http_status;
} examples[] = {
    {"POST", "/a.B/C", "application/grpc+proto", &grpc_codec, RPC_OK, 0},
    {"GET", "/a.B/C", "application/grpc", &grpc_codec, RPC_INVALID_ARGUMENT, 405},
    {"POST", "/a.B/C", "application/json; charset=utf-8", &json_codec, RPC_OK, 0},
    {"POST", "/a.B/C?d=1", "application/json", &json_codec, RPC_INVALID_ARGUMENT, 0},
    {"POST", "/a.B/C%2FD", "application/json", &json_codec, RPC_INVALID_ARGUMENT, 0},
    {"POST", "/a.B/C", "image/png", &http_codec, RPC_INVALID_ARGUMENT, 415},
    {"GET", "/a.B/C", "application/json", &http_codec, RPC_INVALID_ARGUMENT, 405},
    {"POST", "/v1/models/small", "application/json", &http_codec, RPC_UNIMPLEMENTED, 404},
};

static void make_request(struct request *request, const struct example *example,
                         struct loop *loop) {
    struct headers head = {0};
    headers_add(&head, TEXT(":method"), text_of(example->method));
    headers_add(&head, TEXT(":path"), text_of(example->path));
    headers_add(&head, TEXT("content-type"), text_of(example->content_type));
    assert_int_equal(request_init(request, head, loop, false, NULL).code, RPC_OK);
    request->codec = codec_find(request);
}

static void each_request_finds_its_codec_and_is_checked_by_it(void **state) {
    for (const struct example *example = examples; example < examples + LENGTH(examples);
         example++) {
        struct request request;
        make_request(&request, example, *state);
        assert_ptr_equal(request.codec, example->codec);
        struct status status = codec_check(&request);
        assert_int_equal(status.code, example->code);
        assert_int_equal(status.http_status, example->http_status);
        status_fini(&status);

        request.origin = TEXT("null");
        status = codec_check(&request);
        assert_int_equal(status.http_status, 403);
        status_fini(&status);
        request_fini(&request);
    }
}

static void an_encoded_slash_is_reported_before_a_query(void **state) {
    struct example example = {"POST", "/a.B/C%2FD?e=1", .content_type = "application/json"};
    struct request request;
    make_request(&request, &example, *state);
    struct status status = codec_check(&request);
    assert_text(status_message(&status), "the path \"/a.B/C%2FD\" has an encoded slash");
    status_fini(&status);
    request_fini(&request);
}

static void our_failure_is_written_in_the_callers_protocol(void **state) {
    for (const struct example *example = examples; example < examples + LENGTH(examples);
         example++) {
        bool is_grpc = example->codec == &grpc_codec;
        struct request request;
        make_request(&request, example, *state);
        struct status status = status_new(RPC_UNAVAILABLE, "down");

        struct response_end end = response_end_new(&request, &status, false);
        assert_text(headers_find(&end.block, TEXT(":status")), is_grpc ? "200" : "503");
        assert_text(headers_find(&end.block, TEXT("grpc-status")), is_grpc ? "14" : "(absent)");
        assert_text(string_text(&end.body), is_grpc ? "" : "{\"code\":14,\"message\":\"down\"}\n");
        response_end_fini(&end);

        end = response_end_new(&request, &status, true);
        assert_text(headers_find(&end.block, TEXT(":status")), "(absent)");
        assert_int_equal(end.is_abort, !is_grpc);
        response_end_fini(&end);
        status_fini(&status);
        request_fini(&request);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        loop_test(each_request_finds_its_codec_and_is_checked_by_it),
        loop_test(an_encoded_slash_is_reported_before_a_query),
        loop_test(our_failure_is_written_in_the_callers_protocol),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
