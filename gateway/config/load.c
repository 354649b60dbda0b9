#include "gateway/config/descriptors.h"
#include "gateway/config/document.h"
#include "gateway/config/engine.h"
#include "gateway/config/fanouts.h"
#include "gateway/config/reader.h"
#include "gateway/config/references.h"
#include "gateway/config/security.h"
#include "gateway/config/upstream_headers.h"
#include "rpc/base/file.h"
#include "rpc/base/log.h"

#include <errno.h>
#include <stdlib.h>

enum { LARGEST_FILE = 4 << 20 };

static void read_document(struct loader *loader) {
    read_builtin_descriptors(loader);
    read_section(loader, loader->root, yaml_document_get_root_node(loader->document),
                 &loader->config->item);
    read_secrets(loader);
    check_references(loader);
    link_engine(loader);
    if (!loader->error_count)
        link_fanouts(loader);
    for (size_t i = 0; i < loader->config->upstreams.count && !loader->error_count; i++)
        link_upstream_headers(loader, &loader->config->upstreams.at[i]);
}

/* `path` is NULL if the text came from flags. */
static struct config *load(const char *path, struct text text, struct string *errors) {
    struct config *config = calloc(1, sizeof *config);
    if (!config)
        return NULL;
    yaml_document_t document;
    struct loader loader = {config, &config_section, &document, .errors = errors};
    config->path = path ? loader_copy(&loader, text_of(path)) : NULL;
    bool is_parsed = document_parse(&loader, text, &document);
    if (is_parsed) {
        read_document(&loader);
        yaml_document_delete(&document);
        name_table_fini(&loader.entries);
    }
    if (is_parsed && loader.error_count == 0)
        return config;
    config_free(config);
    return NULL;
}

struct config *config_from_file(const char *path, struct string *errors) {
    struct string file = {0};
    int error = file_read(path, LARGEST_FILE, &file);
    if (error == EFBIG)
        string_printf(errors, "%s: is over 4 MiB; is it the right file?\n", path);
    else if (error)
        string_printf(errors, "%s: cannot be read: %s\n", path, errno_text(error));
    struct config *config = error ? NULL : load(path, string_text(&file), errors);
    string_fini(&file);
    return config;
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
    struct config *config = load(NULL, string_text(&text), errors);
    string_fini(&text);
    return config;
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
