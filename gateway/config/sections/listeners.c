/* The `listeners` section. */
#include "gateway/config/sections/sections.h"
#include "rpc/call/authority.h"

void check_listener_is_new(struct loader *loader, void *item) {
    const struct listener_config *listener = item, *all = loader->config->listeners.at;
    const struct config_address *address = &listener->address;
    if (!address->text ||
        (!address->location.port && address->location.address.any.sa_family != AF_UNIX))
        return; /* With port 0, the kernel gives each listener a different port. */
    for (size_t i = 0; i < loader->config->listeners.count && &all[i] != listener; i++)
        if (all[i].address.text && strcmp(all[i].address.text, address->text) == 0)
            loader_error(loader, listener->item.line,
                         "\"%s\" is already a listener, on line %u; remove one of them",
                         address->text, all[i].item.line);
}

static void read_trusted_proxies(struct loader *loader, struct listener_config *listener) {
    struct trusted_proxies *proxies = &listener->proxies;
    struct ip_range *ranges =
        loader_allocate(loader, listener->trusted_proxies.count + 1, sizeof *ranges);
    proxies->ranges = ranges;
    for (size_t i = 0; i < listener->trusted_proxies.count; i++) {
        const struct trusted_proxy_config *entry = &listener->trusted_proxies.at[i];
        struct text text = text_of(entry->range);
        const char *problem = NULL;
        if (text_equals(text, TEXT("unix")))
            proxies->has_unix = true;
        else
            problem = ip_range_parse(text, &ranges[proxies->range_count++]);
        if (problem)
            loader_error(loader, entry->item.line, "trusted_proxies cannot have \"%.*s\"; %s",
                         TEXT_ARGS(text_clip(text, 200)), problem);
        else if (strcmp(entry->range, "0.0.0.0/0") == 0 || strcmp(entry->range, "::/0") == 0)
            loader_warn(loader, entry->item.line,
                        "with %s in trusted_proxies, any client can choose its own address; list "
                        "only your proxies",
                        entry->range);
    }
}

static bool is_local_only(const struct config_address *address) {
    struct authority authority;
    return address->location.address.any.sa_family == AF_UNIX ||
           (!authority_parse(text_of(address->text), &authority) &&
            authority_is_loopback(&authority));
}

static void check_listener(struct loader *loader, void *item) {
    struct listener_config *listener = item;
    const struct trusted_proxies *proxies = &listener->proxies;
    read_listener_tls(loader, listener);
    read_trusted_proxies(loader, listener);
    if (proxies->has_unix && listener->address.location.address.any.sa_family != AF_UNIX)
        loader_error(loader, config_line(item, &listener->trusted_proxies),
                     "trusted_proxies has \"unix\", but %s is not a Unix socket; remove it",
                     listener->address.text);
    else if (proxies->needs_proxy_protocol && !proxies->range_count &&
             !is_local_only(&listener->address))
        loader_error(loader, config_line(item, &proxies->needs_proxy_protocol),
                     "with proxy_protocol, whoever can connect to %s can choose the client's "
                     "address; add your balancers, as in `trusted_proxies: [10.0.0.0/8]`",
                     listener->address.text);
}

static void release_listener(void *item) {
    struct listener_config *listener = item;
    tls_context_release(listener->tls);
}

static const struct option trusted_proxy_options[] = {
    {"range", offsetof(struct trusted_proxy_config, range), &text_type, .is_required = true,
     .help = "An IP address, a range such as `10.0.0.0/8`, or `unix` for a Unix socket's peers."},
};
static const struct section trusted_proxy_section = {
    "a trusted proxy", "- 10.0.0.0/8", OPTIONS(struct trusted_proxy_config, trusted_proxy_options),
    .has_shorthand = true};

static const struct option listener_options[] = {
    {"address", offsetof(struct listener_config, address), &address_type, .is_required = true,
     .help = "Where to listen. With port 0 the kernel chooses, and the log shows the port. A name "
             "means all its addresses. `[::]` accepts IPv4 too, unless another listener has that "
             "port."},
    {"tls", offsetof(struct listener_config, identities), .section = &listener_tls_section,
     .shape = SHAPE_LIST,
     .help = "Certificates with which to serve TLS 1.2 and 1.3. SNI chooses among several."},
    {"proxy_protocol", offsetof(struct listener_config, proxies.needs_proxy_protocol),
     &boolean_type, "false",
     .help = "Require a PROXY header, version 1 or 2, which names the client. It needs "
             "`trusted_proxies`, except on loopback or a Unix socket."},
    {"trusted_proxies", offsetof(struct listener_config, trusted_proxies),
     .section = &trusted_proxy_section, .shape = SHAPE_LIST,
     .help = "The proxies whose PROXY headers and `x-forwarded-*` headers are believed."},
};
const struct section listener_section = {"a listener",
                                         "- address: 127.0.0.1:8080",
                                         OPTIONS(struct listener_config, listener_options),
                                         .check = check_listener,
                                         .has_shorthand = true,
                                         .link = check_listener_is_new,
                                         .release = release_listener};
