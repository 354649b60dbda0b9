/* The `listeners` section. */
#include "gateway/config/sections/sections.h"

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

static void release_listener(void *item) {
    struct listener_config *listener = item;
    tls_context_release(listener->tls);
}

static const struct option listener_options[] = {
    {"address", offsetof(struct listener_config, address), &address_type, .is_required = true,
     .help = "Where to listen. With port 0 the kernel chooses, and the log shows the port. A name "
             "means all its addresses. `[::]` accepts IPv4 too, unless another listener has that "
             "port."},
    {"tls", offsetof(struct listener_config, identities), .section = &listener_tls_section,
     .shape = SHAPE_LIST,
     .help = "Certificates with which to serve TLS 1.2 and 1.3. SNI chooses among several."},
};
const struct section listener_section = {"a listener",
                                         "- address: 127.0.0.1:8080",
                                         OPTIONS(struct listener_config, listener_options),
                                         .check = read_listener_tls,
                                         .has_shorthand = true,
                                         .link = check_listener_is_new,
                                         .release = release_listener};
