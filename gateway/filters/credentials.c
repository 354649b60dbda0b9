#include "gateway/filters/credentials.h"

/* Returns absent text if the scheme is not Bearer. */
static struct text bearer_token_in(struct text value) {
    value = text_trim(value);
    return text_equals_ignoring_case(text_split(&value, ' '), TEXT("bearer")) && value.data
               ? text_trim(value)
               : (struct text){0};
}

struct credentials credentials_of(const struct request *request) {
    struct credentials credentials = {request->downstream, request->consumed_token,
                                      request->has_consumed_token};
    for (size_t i = request->headers.count; i--;) {
        const struct header *field = &request->headers.fields[i];
        if (text_equals(field->name, AUTHORIZATION_HEADER)) {
            struct text token = bearer_token_in(field->value);
            credentials.has_token = token.length && token_digest_of(token, &credentials.token);
            break;
        }
    }
    return credentials;
}

static bool holds_token_of(const struct header *field, const void *tokens) {
    struct text token = text_equals(field->name, AUTHORIZATION_HEADER)
                            ? bearer_token_in(field->value)
                            : (struct text){0};
    struct token_digest digest;
    return token.length && (!token_digest_of(token, &digest) || token_set_has(tokens, &digest));
}

void credentials_remove_tokens(struct request *request, const struct token_set *tokens) {
    headers_remove_if(&request->headers, holds_token_of, tokens);
}
