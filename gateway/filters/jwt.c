/* A route's `auth.jwt`: admits a caller by the claims of its token, and forwards some as headers.
 * The token's signature has been checked by then: see gateway/jwt/verifier.h.
 *
 * A backend trusts a forwarded header whichever route the call took. So once any route has
 * `forward`, every route runs this filter, to remove a caller's own headers of those names. */
#include "gateway/filters/filter.h"
#include "gateway/jwt/providers.h"

#include <time.h>

/* Admission. */

static bool has_word(struct text words, struct text word) {
    while (words.data)
        if (text_equals(text_split(&words, ' '), word))
            return true;
    return false;
}

/* Returns the first entry of `require` that the token does not meet, or NULL. */
static const struct claim_config *find_unmet(const struct jwt_config *config,
                                             const struct jwt *jwt) {
    for (size_t i = 0; i < config->require.count; i++) {
        const struct claim_config *wanted = &config->require.at[i];
        const struct json_node *claim = jwt_claim(jwt, text_of(wanted->item.name));
        struct text value = text_of(wanted->value);
        if (!json_node_includes(claim, value) && !(claim && has_word(claim->text, value)))
            return wanted;
    }
    return NULL;
}

static bool has_audience(const struct jwt_config *config, const struct jwt *jwt) {
    for (size_t i = 0; i < config->audiences.count; i++)
        if (json_node_includes(jwt->audience, text_of(config->audiences.at[i].value)))
            return true;
    return false;
}

/* Returns why the token does not authenticate its caller on this route, or NULL. */
static const char *find_problem(const struct filter *filter, struct jwt *jwt) {
    const struct jwt_config *config = &filter->route->auth.jwt;
    if (jwt->state != JWT_SIGNED)
        return jwt->problem ? jwt->problem : "its signature has not been checked";
    if (!text_equals(jwt->issuer, text_of(config->issuer)))
        return "it is from another issuer";
    if (!provider_trusts(filter->state, jwt))
        return "its key is not one of the issuer's";
    if (!has_audience(config, jwt))
        return "it is for another audience";
    return jwt_time_problem(jwt, time(NULL));
}

static struct status challenge(struct status status, const char *value) {
    headers_add(&status.trailers, TEXT("www-authenticate"), text_of(value));
    return status;
}

/* A refusal quotes nothing from the token, since it is logged. */
static struct status check(const struct filter *filter, const struct request *request) {
    const char *problem = request->jwt ? find_problem(filter, request->jwt) : NULL;
    const struct claim_config *unmet =
        request->jwt && !problem ? find_unmet(&filter->route->auth.jwt, request->jwt) : NULL;
    if (request->jwt && !problem && !unmet)
        return (struct status){0};
    struct text path = request_quoted_path(request);
    if (!request->jwt)
        return challenge(status_new(RPC_UNAUTHENTICATED,
                                    "%.*s needs a token (authorization: Bearer TOKEN)",
                                    TEXT_ARGS(path)),
                         "Bearer");
    if (unmet)
        return challenge(status_new(RPC_PERMISSION_DENIED, "%.*s needs a token whose %s has \"%s\"",
                                    TEXT_ARGS(path), unmet->item.name, unmet->value),
                         "Bearer error=\"insufficient_scope\"");
    if (provider_serial(filter->state) == 0)
        return status_new(RPC_UNAVAILABLE,
                          "%.*s cannot check tokens until the issuer's keys have been fetched",
                          TEXT_ARGS(path));
    return challenge(status_new(RPC_UNAUTHENTICATED, "%.*s does not accept this token: %s",
                                TEXT_ARGS(path), problem),
                     "Bearer error=\"invalid_token\"");
}

/* Forwarding. */

/* A header cannot hold every byte, and loses spaces at its ends. A comma separates entries. */
static bool needs_escape(struct text value, size_t i, bool is_entry) {
    uint8_t byte = (uint8_t)value.data[i];
    return byte < ' ' || byte > '~' || byte == '%' || (byte == ',' && is_entry) ||
           (byte == ' ' && (i == 0 || i + 1 == value.length));
}

static bool is_plain(struct text value) {
    for (size_t i = 0; i < value.length; i++)
        if (needs_escape(value, i, false))
            return false;
    return true;
}

static void add_escaped(struct string *out, struct text value, bool is_entry) {
    static const char digits[] = "0123456789ABCDEF";
    for (size_t i = 0; value.data && i < value.length; i++) {
        uint8_t byte = (uint8_t)value.data[i];
        char escape[] = {'%', digits[byte >> 4], digits[byte & 15]};
        string_add(out, needs_escape(value, i, is_entry) ? (struct text){escape, sizeof escape}
                                                         : (struct text){value.data + i, 1});
    }
}

static bool forward_claim(struct request *request, struct text name,
                          const struct json_node *claim) {
    if (!claim || claim->kind == NODE_NULL || claim->kind == NODE_OBJECT)
        return true;
    if (claim->text.data && is_plain(claim->text))
        return request_add_header(request, name, claim->text);
    struct string value = {0};
    add_escaped(&value, claim->text, false);
    for (const struct json_node *entry = claim->first_child; entry; entry = entry->next) {
        if (value.length && entry->text.length)
            string_add(&value, TEXT(","));
        add_escaped(&value, entry->text, true);
    }
    bool is_added = !value.is_broken && request_add_header(request, name, string_text(&value));
    string_fini(&value);
    return is_added;
}

static bool forward_claims(struct request *request, const struct jwt_config *config) {
    for (size_t i = 0; i < config->forward.count; i++) {
        const struct header_config *header = &config->forward.at[i];
        if (!forward_claim(request, text_of(header->item.name),
                           jwt_claim(request->jwt, text_of(header->value))))
            return false;
    }
    return true;
}

/* Removes every authorization header, since only the last was checked. */
static bool take_token(struct request *request, const struct jwt_config *config) {
    headers_remove(&request->headers, AUTHORIZATION_HEADER);
    request->admitted_by = config;
    request->consumed_token = request->jwt->digest;
    request->has_consumed_token = true;
    return !config->forwards_token ||
           request_add_header(request, AUTHORIZATION_HEADER, request->jwt->authorization);
}

/* The filter. */

static bool is_used_by(const struct route_config *route) {
    return route_has_jwt(route) || route->identity_headers;
}

static bool init(struct filter *filter, const struct filter_context *context) {
    if (route_has_jwt(filter->route))
        filter->state = providers_of_route(context->providers, &filter->route->auth.jwt);
    return true;
}

/* A Gather's call to a route without `jwt` gets the claims that the Gather's route forwards. */
static struct status on_request(const struct filter *filter, size_t reactor,
                                struct request *request) {
    const struct route_config *route = filter->route;
    if (route->identity_headers)
        request_withhold_headers(request, route->identity_headers);
    if (route_has_jwt(route)) {
        struct status refusal = check(filter, request);
        if (refusal.code != RPC_OK)
            return refusal;
        if (!take_token(request, &route->auth.jwt))
            return status_no_memory();
    }
    if (request->admitted_by && !forward_claims(request, request->admitted_by))
        return status_no_memory();
    return (struct status){0};
}

static bool allows(const struct filter *filter, const struct credentials *credentials) {
    return !route_has_jwt(filter->route) ||
           (credentials->jwt && !find_problem(filter, credentials->jwt) &&
            !find_unmet(&filter->route->auth.jwt, credentials->jwt));
}

const struct filter_ops jwt_filter = {
    .is_used_by = is_used_by, .init = init, .on_request = on_request, .allows = allows};
