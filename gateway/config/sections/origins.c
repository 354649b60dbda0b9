/* A route's `origins`. */
#include "gateway/config/sections/sections.h"
#include "rpc/call/authority.h"

#include <ctype.h>

/* Browsers leave a default port out of the Origin header. */
static struct text without_default_port(struct text scheme, struct text host, int port) {
    bool is_web = text_equals_ignoring_case(scheme, TEXT("http")) ||
                  text_equals_ignoring_case(scheme, TEXT("https"));
    if (is_web && port == authority_default_port(scheme))
        host.length = (size_t)((char *)memrchr(host.data, ':', host.length) - host.data);
    return host;
}

/* Returns NULL on success, or else advice on how to fix the text. */
static const char *parse_origin(struct origin_config *config) {
    struct text whole = text_of(config->origin), rest = whole;
    if (text_equals(whole, TEXT("*"))) {
        config->suffix = TEXT("");
        return NULL;
    }
    if (text_equals(whole, TEXT("null")))
        return "any page can send that origin, so write \"*\" if you mean it";
    struct text scheme = text_split(&rest, ':');
    if (!text_starts_with(rest, TEXT("//")) || !isalpha((unsigned char)*whole.data) ||
        !text_is_made_of(scheme, "+-."))
        return "start it with its scheme, as in https://app.example.com";
    struct text host = text_after(rest, strlen("//"));
    if (strpbrk(host.data, "/?#"))
        return "an origin ends with its host or port, and has no path or final slash";
    bool is_wildcard = text_starts_with(host, TEXT("*."));
    struct text name = text_after(host, is_wildcard ? strlen("*.") : 0);
    if (strchr(name.data, '*'))
        return "* can only be the first label of the host, as in https://*.example.com";
    struct authority authority;
    const char *error = authority_parse(name, &authority);
    if (error)
        return error;
    if (is_wildcard && !authority.name.data)
        return "* must be followed by a domain, as in https://*.example.com";
    host = without_default_port(scheme, host, authority.port);
    config->prefix = (struct text){whole.data, (size_t)(host.data - whole.data)};
    if (is_wildcard)
        config->suffix = text_after(host, strlen("*"));
    else
        config->prefix.length += host.length;
    return NULL;
}

static void check_origin(struct loader *loader, void *item) {
    struct origin_config *config = item;
    const char *fix = parse_origin(config);
    if (fix)
        loader_error(loader, config->item.line, "an origin cannot be \"%s\"; %s", config->origin,
                     fix);
}

static const struct option origin_options[] = {
    {"origin", offsetof(struct origin_config, origin), &text_type, .is_required = true,
     .help = "A scheme, a host and any port. A host that starts with `*.` covers every subdomain. "
             "`*` alone allows every origin, but never cookies."},
};
const struct section origin_section = {"an origin", "origins: [https://app.example.com]",
                                       OPTIONS(struct origin_config, origin_options),
                                       .has_shorthand = true, .check = check_origin};
