/* A route's `request_headers` and `reply_headers`. */
#include "gateway/config/sections/sections.h"

static const struct option set_options[] = {
    {"value", offsetof(struct header_config, value), &text_type, .is_required = true,
     .help = "The header's value. It is never logged or shown."},
};
static const struct section set_section = {"a header to set", "x-env: prod",
                                           OPTIONS(struct header_config, set_options),
                                           .has_shorthand = true, .check = check_header_name};

static const struct option remove_options[] = {
    {"name", offsetof(struct header_config, value), &header_name_type, .is_required = true,
     .help = "The header's name."},
};
static const struct section remove_section = {"a header to remove", "remove: [cookie]",
                                              OPTIONS(struct header_config, remove_options),
                                              .has_shorthand = true};

static void add_name(struct loader *loader, struct header_edits_config *config, unsigned line,
                     const char *name) {
    check_editable_header(loader, line, config->item.name, name);
    if (headers_have_spelling_of(&config->edits.removed, text_of(name)))
        loader_error(loader, line, "\"%s\" is already in %s; remove one of them", name,
                     config->item.name);
    headers_add(&config->edits.removed, text_of(name), TEXT(""));
}

static void check_edits(struct loader *loader, void *item) {
    enum { MAX_EDITS = 64 };
    struct header_edits_config *config = item;
    size_t count = config->set.count + config->remove.count;
    if (count == 0 || count > MAX_EDITS) {
        loader_error(loader, config->item.line,
                     "%s needs 1 to %d headers under set and remove, and has %zu",
                     config->item.name, MAX_EDITS, count);
        return;
    }
    for (size_t i = 0; i < config->set.count; i++) {
        const struct header_config *header = &config->set.at[i];
        add_name(loader, config, header->item.line, header->item.name);
        check_header_value(loader, header);
        headers_add(&config->edits.added, text_of(header->item.name), text_of(header->value));
    }
    for (size_t i = 0; i < config->remove.count; i++)
        add_name(loader, config, config->remove.at[i].item.line, config->remove.at[i].value);
    if (config->edits.added.is_broken || config->edits.removed.is_broken)
        loader_error(loader, config->item.line, "%s cannot be stored: out of memory",
                     config->item.name);
}

static void link_edits(struct loader *loader, void *item) {
    const struct header_edits_config *config = item;
    size_t limit = loader->config->limits.header_size;
    if (headers_size(&config->edits.added) > limit)
        loader_error(loader, config->item.line,
                     "%s sets over %zu bytes; shorten it, or raise limits.header_size",
                     config->item.name, limit);
}

static void release_edits(void *item) {
    struct header_edits_config *config = item;
    headers_fini(&config->edits.added);
    headers_fini(&config->edits.removed);
}

static const struct option edits_options[] = {
    {"set", offsetof(struct header_edits_config, set), .section = &set_section, .shape = SHAPE_MAP,
     .help = "Headers to set. Each replaces any of the same name."},
    {"remove", offsetof(struct header_edits_config, remove), .section = &remove_section,
     .shape = SHAPE_LIST, .help = "Headers to remove."},
};
const struct section header_edits_section = {"header edits",
                                             "{set: {x-env: prod}, remove: [cookie]}",
                                             OPTIONS(struct header_edits_config, edits_options),
                                             .check = check_edits,
                                             .link = link_edits,
                                             .release = release_edits};

static void check_key_is_kept(struct loader *loader, const struct route_config *route,
                              const struct key_config *key) {
    const struct header_edits_config *config = &route->request_headers;
    if (key->header && headers_have_spelling_of(&config->edits.removed, text_of(key->header)) &&
        !headers_find(&config->edits.added, text_of(key->header)).data)
        loader_warn(loader, config->item.line,
                    "request_headers removes \"%s\" before %s reads it; keep that header",
                    key->header, key->item.name);
}

void check_header_edits(struct loader *loader, const struct route_config *route,
                        const struct upstream_config *upstream) {
    const struct header_edits_config *both[] = {&route->request_headers, &route->reply_headers};
    bool is_grpc = !upstream || upstream->connections.protocol == PROTOCOL_GRPC;
    for (size_t i = 0; is_grpc && i < 2; i++)
        for (size_t j = 0; j < both[i]->set.count; j++)
            check_metadata_name(loader, &both[i]->set.at[j]);
    check_key_is_kept(loader, route, &route->share_by);
    if (upstream)
        check_key_is_kept(loader, route, &upstream->balance.hash);
}
