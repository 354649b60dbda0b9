#include "gateway/config/descriptors.h"
#include "gateway/config/document.h"
#include "gateway/config/engine.h"
#include "gateway/config/fanouts.h"
#include "gateway/config/references.h"
#include "gateway/config/security.h"
#include "gateway/config/upstream_headers.h"

#include <stdlib.h>

/* Reads the loader's document, and deletes it. */
static struct config *load(struct loader *loader) {
    read_builtin_descriptors(loader);
    loader_read(loader, &config_section, yaml_document_get_root_node(loader->document),
                &loader->config->item);
    read_secrets(loader);
    check_references(loader);
    link_engine(loader);
    if (!loader->error_count)
        link_fanouts(loader);
    for (size_t i = 0; i < loader->config->upstreams.count && !loader->error_count; i++)
        link_upstream_headers(loader, &loader->config->upstreams.at[i]);
    yaml_document_delete(loader->document);
    name_table_fini(&loader->entries);
    if (loader->error_count == 0)
        return loader->config;
    config_free(loader->config);
    return NULL;
}

struct config *config_from_file(const char *path, struct string *errors) {
    yaml_document_t document;
    struct loader loader = {calloc(1, sizeof(struct config)), &document, .errors = errors};
    if (loader.config) {
        loader.config->path = loader_copy(&loader, text_of(path));
        if (document_read(&loader, &document))
            return load(&loader);
    }
    config_free(loader.config);
    return NULL;
}

struct config *config_from_flags(const char *listen, const char *upstreams, struct string *errors) {
    /* JSON is YAML, so the flags take the same path as a file. */
    struct string text = {0};
    string_add(&text, TEXT("{routes: {match: /, upstream: default}, listeners: "));
    string_add_json(&text, text_of(listen));
    string_add(&text, TEXT(", upstreams: {default: {endpoints: ["));
    for (struct text rest = text_of(upstreams); rest.data;) {
        string_add_json(&text, text_trim(text_split(&rest, ',')));
        string_add(&text, TEXT(","));
    }
    string_add(&text, TEXT("]}}}"));

    yaml_document_t document;
    struct loader loader = {calloc(1, sizeof(struct config)), &document, .errors = errors};
    bool is_parsed = loader.config && document_parse(&loader, string_text(&text), &document);
    string_fini(&text);
    if (is_parsed)
        return load(&loader);
    config_free(loader.config);
    return NULL;
}

void config_free(struct config *config) {
    if (!config)
        return;
    release_secrets(config);
    close_object_files(config);
    for (size_t i = 0; i < config->upstreams.count; i++) {
        const struct upstream_config *upstream = &config->upstreams.at[i];
        schema_release(upstream->schema);
        request_edits_release(upstream->connections.edits);
        for (size_t j = 0; j < upstream->endpoints.count; j++)
            host_release(upstream->endpoints.at[j].host);
    }
    schema_release(config->builtin);
    arena_fini(&config->arena);
    free(config);
}

bool route_covers(const struct route_config *route, struct text path) {
    struct text match = text_of(route->match);
    bool is_prefix = match.length && strchr("/.", match.data[match.length - 1]);
    return is_prefix ? text_starts_with(path, match) : text_equals(path, match);
}

static void print_keys(FILE *out, const struct section *section, const char *prefix) {
    static const char *const joints[] = {
        [SHAPE_ONE] = ".", [SHAPE_LIST] = "[].", [SHAPE_MAP] = ".NAME."};
    for (const struct option *option = section->options;
         option < section->options + section->option_count; option++) {
        fprintf(out, "  %s%s", prefix, option->name);
        for (size_t i = 0; option->keywords && option->keywords[i]; i++)
            fprintf(out, "%s%s", i ? "|" : ": ", option->keywords[i]);
        if (option->is_required)
            fputs("  (required)", out);
        else if (option->default_text)
            fprintf(out, "  (default: %s)", option->default_text);
        fprintf(out, "\n      %s\n", option->help);
        if (option->section) {
            char inner[80];
            snprintf(inner, sizeof inner, "%s%s%s", prefix, option->name, joints[option->shape]);
            print_keys(out, option->section, inner);
        }
    }
}

void config_print_keys(FILE *out) {
    print_keys(out, &config_section, "");
}
