#include "rpc/codecs/json/content_type.h"

bool json_is_content_type(struct text value) {
    /* curl -d sends the form type unless told otherwise. */
    static const char *const types[] = {"application/json",
                                        "application/x-www-form-urlencoded",
                                        "application/x-ndjson",
                                        "application/jsonl",
                                        "application/x-jsonlines",
                                        "text/plain",
                                        ""};
    struct text type = text_trim(text_split(&value, ';'));
    for (size_t i = 0; i < LENGTH(types); i++)
        if (text_equals_ignoring_case(type, text_of(types[i])))
            return true;
    return false;
}

struct status json_check_coding(const struct request *request) {
    struct text coding = headers_find(&request->headers, TEXT("content-encoding"));
    if (!coding.data || text_equals_ignoring_case(coding, TEXT("identity")))
        return (struct status){0};
    struct status status = status_new(
        RPC_INVALID_ARGUMENT, "a JSON body cannot be compressed; send it without Content-Encoding");
    status.http_status = 415;
    return status;
}
