#include "gateway/filters/credentials.h"

/* Returns absent text if the scheme is not Bearer. */
static struct text bearer_token_in(struct text value) {
    value = text_trim(value);
    return text_equals_ignoring_case(text_split(&value, ' '), TEXT("bearer")) && value.data
               ? text_trim(value)
               : (struct text){0};
}

static struct text last_authorization(const struct request *request) {
    for (size_t i = request->headers.count; i--;)
        if (text_equals(request->headers.fields[i].name, AUTHORIZATION_HEADER))
            return request->headers.fields[i].value;
    return (struct text){0};
}

struct text credentials_bearer_token(const struct request *request) {
    struct text value = last_authorization(request);
    return value.data ? bearer_token_in(value) : value;
}

struct credentials credentials_of(const struct request *request) {
    struct credentials credentials = {request->downstream, request->consumed_token,
                                      request->has_consumed_token, request->jwt};
    struct text value = last_authorization(request);
    if (value.data) {
        struct text token = bearer_token_in(value);
        credentials.has_token = token.length && token_digest_of(token, &credentials.token);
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
