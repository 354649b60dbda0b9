/* An upstream's `endpoints`. */
#include "gateway/config/sections/sections.h"

static void check_endpoint(struct loader *loader, void *item) {
    struct endpoint_config *endpoint = item;
    const struct config_address *discover = &endpoint->discover;
    if (!discover->text && !endpoint->address.text)
        loader_error(loader, endpoint->item.line,
                     "an endpoint lacks \"address\"; add it, as in `- {address: 127.0.0.1:9001}`");
    else if (discover->text && endpoint->address.text)
        loader_error(loader, endpoint->item.line,
                     "an endpoint has both address and discover; make them two entries");
    else if (discover->text && !discover->location.host.data)
        loader_error(loader, config_line(item, discover),
                     "discover cannot be \"%s\"; write a DNS name and a port, or use \"address\"",
                     discover->text);
    else if (!discover->text && config_line(item, &endpoint->expect))
        loader_error(loader, config_line(item, &endpoint->expect),
                     "expect has no effect without discover; write `{discover: %s, expect: %zu}`",
                     endpoint->address.text, size_max(endpoint->expect, 1));
    if (discover->text)
        endpoint->address = *discover;
}

static void link_endpoint(struct loader *loader, void *item) {
    struct endpoint_config *endpoint = item;
    if (endpoint->device_name)
        endpoint->device =
            loader_resolve_name(loader, &loader->config->devices, item, &endpoint->device_name);
    if (endpoint->device)
        endpoint->device->is_only_local = false;
}

static void release_endpoint(void *item) {
    struct endpoint_config *endpoint = item;
    host_release(endpoint->host);
}

static const struct option endpoint_options[] = {
    {"address", offsetof(struct endpoint_config, address), &address_type, .min = 1,
     .help = "One backend. If it is a name with several addresses, they are tried in turn."},
    {"discover", offsetof(struct endpoint_config, discover), &address_type, .min = 1,
     .help = "`NAME:PORT`, instead of `address`. Each address of the name is an endpoint."},
    {"expect", offsetof(struct endpoint_config, expect), &count_or_any_type, .min = 1,
     .max = HOST_ADDRESSES,
     .help = "How many addresses `discover` should find. Each missing address counts as an "
             "endpoint that is down. Required if a route fans out to the upstream."},
    {"family", offsetof(struct endpoint_config, family), &keyword_type, "auto",
     KEYWORDS("auto", "ipv4", "ipv6"),
     .help = "Which of a name's addresses to use. With `auto`, `discover` uses IPv4 if the name "
             "has any IPv4 address, and otherwise IPv6."},
    {"device", offsetof(struct endpoint_config, device_name), &text_type,
     .help = "The device, under `devices`, on which each call to this endpoint takes a slot."},
};
const struct section endpoint_section = {"an endpoint",
                                         "- {address: 127.0.0.1:9001}",
                                         OPTIONS(struct endpoint_config, endpoint_options),
                                         .has_shorthand = true,
                                         .check = check_endpoint,
                                         .link = link_endpoint,
                                         .release = release_endpoint};
