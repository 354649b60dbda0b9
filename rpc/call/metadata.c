#include "rpc/call/metadata.h"

#include "rpc/loop/loop.h"

#include <stdlib.h>

static const struct {
    char letter;
    int64_t ns;
} units[] = {{'n', 1},      {'u', 1000},        {'m', MILLISECOND},
             {'S', SECOND}, {'M', 60 * SECOND}, {'H', 3600 * SECOND}};

static const int64_t century_ns = 3600 * SECOND * 24 * 36525;
static const int64_t largest_count = 99999999;

bool grpc_is_content_type(struct text value) {
    struct text type = TEXT("application/grpc");
    return text_starts_with(value, type) &&
           (value.length == type.length || value.data[type.length] == '+' ||
            value.data[type.length] == ';');
}

bool grpc_timeout_parse(struct text value, int64_t *timeout_ns) {
    uint64_t count;
    if (value.length < 2 ||
        !text_to_number((struct text){value.data, value.length - 1}, INT64_MAX, &count))
        return false;
    for (size_t i = 0; i < LENGTH(units); i++) {
        if (units[i].letter != value.data[value.length - 1])
            continue;
        bool is_huge = (int64_t)count > century_ns / units[i].ns;
        *timeout_ns = is_huge ? century_ns : (int64_t)count * units[i].ns;
        return true;
    }
    return false;
}

struct text grpc_timeout_format(int64_t timeout_ns, char storage[GRPC_TIMEOUT_SIZE]) {
    size_t unit = 0;
    while (timeout_ns / units[unit].ns > largest_count) /* Hours always fit. */
        unit++;
    struct text text = text_from_number((uint64_t)(timeout_ns / units[unit].ns), storage);
    storage[NUMBER_TEXT_SIZE] = units[unit].letter;
    text.length++;
    return text;
}

static struct header plain_fields[] = {{TEXT_INIT(":status"), TEXT_INIT("200")},
                                       {TEXT_INIT("content-type"), TEXT_INIT("application/grpc")}};
const struct headers grpc_plain_head = {.fields = plain_fields, .count = LENGTH(plain_fields)};

static struct header success_field = {TEXT_INIT("grpc-status"), TEXT_INIT("0")};
const struct headers grpc_plain_success = {.fields = &success_field, .count = 1};

bool grpc_is_plain_head(const struct headers *head) {
    return head->count == 2 && text_equals(head->fields[0].value, TEXT("200")) &&
           text_equals(head->fields[0].name, TEXT(":status")) &&
           text_equals(head->fields[1].name, TEXT("content-type")) &&
           text_equals(head->fields[1].value, TEXT("application/grpc"));
}

bool grpc_is_plain_success(const struct headers *trailers) {
    return trailers->count == 1 && text_equals(trailers->fields[0].value, TEXT("0")) &&
           text_equals(trailers->fields[0].name, TEXT("grpc-status"));
}

bool grpc_is_binary_value(struct text text) {
    static const char digits[64] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    static const unsigned spare_bits[] = {[2] = 0xf, [3] = 0x3}; /* Of the last digit. */
    while (text.length && text.data[text.length - 1] == '=')
        text.length--;
    const char *digit = digits;
    for (size_t i = 0; i < text.length && digit; i++)
        digit = memchr(digits, text.data[i], sizeof digits);
    return digit && text.length % 4 != 1 &&
           !((size_t)(digit - digits) & spare_bits[text.length % 4]);
}

/* Encodes as many whole characters as fit. */
static size_t percent_encode(struct text plain, char out[GRPC_STATUS_MESSAGE_SIZE]) {
    static const char hex[] = "0123456789ABCDEF";
    size_t length = 0;
    for (size_t i = 0; i < plain.length;) {
        struct text rest = text_after(plain, i);
        size_t character = text_character_length(rest);
        struct text bytes =
            character ? (struct text){rest.data, character} : TEXT(UTF8_REPLACEMENT);
        if (length + 3 * bytes.length > GRPC_STATUS_MESSAGE_SIZE)
            break;
        for (size_t j = 0; j < bytes.length; j++) {
            unsigned char c = (unsigned char)bytes.data[j];
            if (c >= ' ' && c <= '~' && c != '%') {
                out[length++] = (char)c;
            } else {
                out[length++] = '%';
                out[length++] = hex[c >> 4];
                out[length++] = hex[c & 0xf];
            }
        }
        i += size_max(character, 1);
    }
    return length;
}

static char *percent_decode(struct text encoded) {
    char *plain = malloc(encoded.length + 1), *end = plain;
    if (!plain)
        return NULL;
    while (encoded.length) /* The protocol forbids failing on a bad escape. */
        *end++ = text_take_unescaped(&encoded);
    *end = '\0';
    return plain;
}

void grpc_add_status(struct headers *trailers, const struct status *status) {
    headers_add_number(trailers, TEXT("grpc-status"), status->code);
    if (!status->message)
        return;
    char encoded[GRPC_STATUS_MESSAGE_SIZE];
    size_t length = percent_encode(status_message(status), encoded);
    /* A field value must not start or end with a space. */
    headers_add(trailers, TEXT("grpc-message"), text_trim((struct text){encoded, length}));
}

bool grpc_read_status(const struct headers *trailers, struct status *status) {
    struct text code = headers_find(trailers, TEXT("grpc-status"));
    if (!code.data)
        return false;
    uint64_t number;
    status->code =
        text_to_number(code, RPC_CODE_COUNT - 1, &number) ? (enum rpc_code)number : RPC_UNKNOWN;
    if (status->code != RPC_OK)
        status->message = percent_decode(headers_find(trailers, TEXT("grpc-message")));
    return true;
}

enum rpc_code grpc_code_from_http(unsigned http_status) {
    switch (http_status) {
    case 400:
        return RPC_INTERNAL;
    case 401:
        return RPC_UNAUTHENTICATED;
    case 403:
        return RPC_PERMISSION_DENIED;
    case 404:
        return RPC_UNIMPLEMENTED;
    case 429:
    case 502:
    case 503:
    case 504:
        return RPC_UNAVAILABLE;
    default:
        return RPC_UNKNOWN;
    }
}
