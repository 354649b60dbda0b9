#include "gateway/services/gather/response.h"

#include "rpc/grpc/details.h"
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/json/base64.h"

enum {
    STATUS_SIZE = 4096,
    SUMMARY_SIZE = 600, /* The summary is sent both percent-encoded and in the details. */
    LONGEST_FAILURE_MESSAGE = 200,
    LONGEST_TARGET = 300,
    FRAMING_SIZE = 256, /* Header names, the Any's type URL, and tags. */
};

static void add_number(struct string *out, uint32_t field, uint64_t value) {
    if (value)
        wire_add_varint(out, field, value);
}

/* A string field must be UTF-8, whatever a backend put in its message. */
static void add_string(struct string *out, uint32_t field, struct text text, size_t limit) {
    if (text.length == 0)
        return;
    size_t mark = wire_begin(out, field);
    for (text = text_clip(text, limit); text.length;) {
        size_t length = text_character_length(text), step = size_max(length, 1);
        output_text(out, length ? (struct text){text.data, length} : TEXT("?"));
        text = text_after(text, step);
    }
    wire_end(out, mark);
}

static void add_outcome(struct string *out, const struct gather_result *result, size_t limit) {
    add_number(out, Result_index, result->index);
    add_string(out, Result_target, result->target, LONGEST_TARGET);
    add_number(out, Result_code, result->status->code);
    add_string(out, Result_message, status_message(result->status), limit);
    size_t mark = wire_begin(out, Result_elapsed);
    add_number(out, TIME_SECONDS, (uint64_t)(result->elapsed_ns / SECOND));
    add_number(out, TIME_NANOS, (uint64_t)(result->elapsed_ns % SECOND));
    wire_end(out, mark);
    add_number(out, Result_cancelled, result->is_cancelled);
}

void gather_add_result(struct string *out, const struct gather_result *result, enum body_form form,
                       size_t response_length) {
    add_outcome(out, result, SIZE_MAX);
    if (form != BODY_NONE)
        wire_add_length(out, form == BODY_JSON ? Result_json : Result_payload, response_length);
}

void gather_add_counts(struct string *out, const struct container *container) {
    size_t succeeded = container->successes.length, failed = container->failures.length;
    add_number(out, GatherResponse_succeeded, succeeded);
    add_number(out, GatherResponse_failed, failed);
    add_number(out, GatherResponse_cancelled, container->member_count - succeeded - failed);
}

void gather_add_details(struct status *status, const struct container *container,
                        struct gather_result (*result_of)(const struct member *member)) {
    struct text summary = text_clip(status_message(status), SUMMARY_SIZE);
    if (status->message)
        status->message[summary.length] = '\0';
    size_t room = (STATUS_SIZE - FRAMING_SIZE - 3 * summary.length) / 4 * 3 - summary.length;

    struct string response = {0}, details = {0}, encoded = {0};
    gather_add_counts(&response, container);
    LIST_EACH (link, &container->failures) {
        struct gather_result result = result_of(member_of(link));
        size_t length_before = response.length,
               mark = wire_begin(&response, GatherResponse_results);
        add_outcome(&response, &result, LONGEST_FAILURE_MESSAGE);
        wire_end(&response, mark);
        if (response.length > room) {
            output_rewind(&response, length_before);
            break;
        }
    }
    add_number(&details, STATUS_CODE, status->code);
    add_string(&details, STATUS_MESSAGE, summary, SUMMARY_SIZE);
    size_t any = wire_begin(&details, STATUS_DETAILS);
    wire_add_bytes(&details, ANY_TYPE_URL, TEXT(GRPC_TYPE_URL "fangate.v1.GatherResponse"));
    wire_add_bytes(&details, ANY_VALUE, string_text(&response));
    wire_end(&details, any);
    base64_encode(&encoded, string_text(&details));

    headers_fini(&status->trailers);
    struct text value = string_text(&encoded);
    if (!response.is_broken && !details.is_broken && !encoded.is_broken)
        headers_add(&status->trailers, GRPC_DETAILS_HEADER, text_split(&value, '='));
    string_fini(&response);
    string_fini(&details);
    string_fini(&encoded);
}
