#include "gateway/keys/key.h"

#include "rpc/jwt/jwt.h"
#include "rpc/transport/downstream_info.h"

#include <arpa/inet.h>

enum { IPV6_NETWORK_SIZE = 8 };

static struct key key_of_text(struct text value) {
    return (struct key){text_hash(value), value.data != NULL};
}

/* `auth` removes a token that it accepts, and leaves its digest. */
static struct key key_of_header(const struct request *request, struct text name) {
    struct text value = headers_find(&request->headers, name);
    if (!value.data && request->has_consumed_token && text_equals(name, TEXT("authorization")))
        value = (struct text){(const char *)request->consumed_token.bytes,
                              sizeof request->consumed_token.bytes};
    return key_of_text(value);
}

/* An IPv6 host can choose any address in its /64. */
static struct key key_of_address(struct text address) {
    char text[INET6_ADDRSTRLEN] = "";
    struct in6_addr ipv6;
    if (address.length && address.length < sizeof text)
        memcpy(text, address.data, address.length);
    if (inet_pton(AF_INET6, text, &ipv6) == 1)
        return key_of_text((struct text){(const char *)ipv6.s6_addr, IPV6_NETWORK_SIZE});
    return key_of_text(address);
}

const char *key_client_name(const struct downstream_info *downstream) {
    struct tls_session *session = downstream->socket->tls;
    const struct tls_names *names = session ? tls_session_client_names(session) : NULL;
    return names && names->count ? names->at[0].text : NULL;
}

static struct key key_of_certificate(const struct downstream_info *downstream) {
    const char *name = key_client_name(downstream);
    return name ? key_of_text(text_of(name)) : (struct key){0};
}

static struct key key_of_claim(const struct request *request, struct text name) {
    const struct json_node *claim = request->admitted_by ? jwt_claim(request->jwt, name) : NULL;
    if (claim && claim->kind == NODE_ARRAY)
        claim = claim->first_child;
    return claim ? key_of_text(claim->text) : (struct key){0};
}

struct key key_of(const struct key_config *config, const struct request *request,
                  const struct field_set *fields) {
    struct key key = {0};
    switch (config->kind) {
    case KEY_NONE:
        break;
    case KEY_HEADER:
        return key_of_header(request, text_of(config->header));
    case KEY_FIELD:
        key.is_present = fields && field_set_hash(fields, config->field, &key.hash);
        break;
    case KEY_CLAIM:
        return key_of_claim(request, text_of(config->claim));
    case KEY_CLIENT_ADDRESS:
        return key_of_address(request_client(request));
    case KEY_CLIENT_NAME:
        return request->downstream ? key_of_certificate(request->downstream) : key;
    }
    return key;
}

uint64_t key_group(const struct key_config *config, struct key key) {
    bool is_verified = config->kind != KEY_HEADER && config->kind != KEY_FIELD;
    return key.is_present ? key.hash << 2 | (is_verified ? 2 : 1) : 0;
}
