#include "gateway/filters/auth.h"

#include "rpc/transport/downstream_info.h"

#include <stdlib.h>

#define AUTHORIZATION TEXT("authorization")

/* Absent if the field's scheme is another. */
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
        if (text_equals(field->name, AUTHORIZATION)) {
            struct text token = bearer_token_in(field->value);
            credentials.has_token = token.length && token_digest_of(token, &credentials.token);
            break;
        }
    }
    return credentials;
}

static bool holds_token_of(const struct header *field, const void *tokens) {
    struct text token =
        text_equals(field->name, AUTHORIZATION) ? bearer_token_in(field->value) : (struct text){0};
    struct token_digest digest;
    return token.length && (!token_digest_of(token, &digest) || token_set_has(tokens, &digest));
}

void auth_withhold(struct request *request, const struct token_set *tokens) {
    headers_remove_if(&request->headers, holds_token_of, tokens);
}

/* Judging. */

enum judgement { ALLOWED, LACKS_TOKEN, HAS_WRONG_TOKEN, LACKS_CERTIFICATE, HAS_WRONG_NAME };

static enum judgement judge_certificate(const struct auth_config *auth,
                                        const struct downstream_info *downstream) {
    struct tls_session *session = downstream ? downstream->socket->tls : NULL;
    const struct tls_names *names = session ? tls_session_client_names(session) : NULL;
    if (!names)
        return LACKS_CERTIFICATE;
    for (size_t i = 0; i < auth->client_names.count; i++)
        if (tls_names_include(names, auth->client_names.at[i].name))
            return ALLOWED;
    return HAS_WRONG_NAME;
}

/* The certificate first, so that a stranger cannot try out tokens. */
static enum judgement judge(const struct auth_config *auth, const struct credentials *credentials) {
    enum judgement judgement =
        auth->client_names.count ? judge_certificate(auth, credentials->downstream) : ALLOWED;
    if (judgement != ALLOWED || !auth->tokens_file)
        return judgement;
    if (!credentials->has_token)
        return LACKS_TOKEN;
    return token_set_has(&auth->tokens, &credentials->token) ? ALLOWED : HAS_WRONG_TOKEN;
}

bool auth_allows(const struct route_config *route, const struct credentials *credentials) {
    return !route || judge(&route->auth, credentials) == ALLOWED;
}

static struct status refuse(const struct request *request, enum judgement judgement) {
    static const struct {
        enum rpc_code code;
        const char *cause, *challenge;
    } refusals[] = {
        [LACKS_TOKEN] = {RPC_UNAUTHENTICATED, "needs a token (authorization: Bearer TOKEN)",
                         "Bearer"},
        [HAS_WRONG_TOKEN] = {RPC_UNAUTHENTICATED, "does not accept this token",
                             "Bearer error=\"invalid_token\""},
        [LACKS_CERTIFICATE] = {RPC_UNAUTHENTICATED, "needs a client certificate", NULL},
        [HAS_WRONG_NAME] = {RPC_PERMISSION_DENIED,
                            "is not open to any name in this client certificate", NULL},
    };
    struct status status =
        status_new(refusals[judgement].code, "%.*s %s", TEXT_ARGS(request_quoted_path(request)),
                   refusals[judgement].cause);
    if (refusals[judgement].challenge)
        headers_add(&status.trailers, TEXT("www-authenticate"),
                    text_of(refusals[judgement].challenge));
    return status;
}

struct status auth_admit(const struct route_table *table, const struct route_config *route,
                         struct request *request) {
    if (!table->has_auth || !route)
        return (struct status){0};
    struct status status = route_table_check_ambiguity(table, route, request);
    if (status.code != RPC_OK || !route->auth.item.line)
        return status;
    struct credentials credentials = credentials_of(request);
    enum judgement judgement = judge(&route->auth, &credentials);
    if (judgement != ALLOWED)
        return refuse(request, judgement);
    if (route->auth.tokens_file) {
        headers_remove(&request->headers, AUTHORIZATION);
        request->consumed_token = credentials.token;
        request->has_consumed_token = true;
    }
    return status;
}
