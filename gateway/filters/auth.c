/* A route's `auth`: admits a caller by client certificate, bearer token, or both. */
#include "gateway/filters/filter.h"
#include "rpc/transport/downstream_info.h"

enum auth_result { ALLOWED, LACKS_TOKEN, HAS_WRONG_TOKEN, LACKS_CERTIFICATE, HAS_WRONG_NAME };

static enum auth_result check_certificate(const struct auth_config *auth,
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

/* The certificate is checked first, so that a client without one cannot test tokens. */
static enum auth_result check(const struct auth_config *auth,
                              const struct credentials *credentials) {
    enum auth_result result =
        auth->client_names.count ? check_certificate(auth, credentials->downstream) : ALLOWED;
    if (result != ALLOWED || !auth->tokens_file)
        return result;
    if (!credentials->has_token)
        return LACKS_TOKEN;
    return token_set_has(&auth->tokens, &credentials->token) ? ALLOWED : HAS_WRONG_TOKEN;
}

static struct status refuse(const struct request *request, enum auth_result result) {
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
        status_new(refusals[result].code, "%.*s %s", TEXT_ARGS(request_quoted_path(request)),
                   refusals[result].cause);
    if (refusals[result].challenge)
        headers_add(&status.trailers, TEXT("www-authenticate"),
                    text_of(refusals[result].challenge));
    return status;
}

/* Consumes an accepted token, so that it does not reach the backend. */
static struct status on_request(const struct filter *filter, size_t reactor,
                                struct request *request) {
    struct credentials credentials = credentials_of(request);
    enum auth_result result = check(&filter->route->auth, &credentials);
    if (result != ALLOWED)
        return refuse(request, result);
    if (filter->route->auth.tokens_file) {
        headers_remove(&request->headers, AUTHORIZATION_HEADER);
        request->consumed_token = credentials.token;
        request->has_consumed_token = true;
    }
    return (struct status){0};
}

static bool allows(const struct filter *filter, const struct credentials *credentials) {
    return check(&filter->route->auth, credentials) == ALLOWED;
}

static bool is_used_by(const struct route_config *route) {
    return route->auth.tokens_file || route->auth.client_names.count;
}

const struct filter_ops auth_filter = {
    .is_used_by = is_used_by, .on_request = on_request, .allows = allows};
