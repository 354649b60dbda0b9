#include "gateway/config/descriptors.h"

#include "rpc/base/file.h"
#include "rpc/base/log.h"

#include <err.h>

#include <errno.h>

enum { LARGEST_FILE = 64 << 20 };

#define HOW_TO_MAKE_ONE "make one with `protoc --include_imports -o FILE *.proto`"

/* Written by cmake/descriptors.cmake. */
extern const unsigned char builtin_protoset[];
extern const size_t builtin_protoset_size;

void read_builtin_descriptors(struct loader *loader) {
    struct text serialized = {(const char *)builtin_protoset, builtin_protoset_size};
    struct status status = schema_from_set(serialized, NULL, &loader->config->builtin);
    if (status.code != RPC_OK)
        errx(1, "cannot load the built-in descriptors: %s", status_message(&status).data);
}

void read_descriptors(struct loader *loader, struct upstream_config *upstream) {
    unsigned line = config_line(&upstream->item, &upstream->descriptors);
    struct string file = {0};
    struct status status = {0};
    int error = file_read(upstream->descriptors, LARGEST_FILE, &file);
    if (!error)
        status =
            schema_from_set(string_text(&file), loader->config->builtin->pool, &upstream->schema);
    if (!error && status.code == RPC_OK && !upstream->schema->fallback)
        upstream->schema->fallback = schema_retain(loader->config->builtin);
    if (error)
        loader_error(loader, line, "descriptors \"%s\" cannot be read: %s", upstream->descriptors,
                     error == EFBIG ? "it is over 64 MiB" : errno_text(error));
    else if (status.code != RPC_OK)
        loader_error(loader, line, "\"%s\" is not a usable descriptor set (%s); " HOW_TO_MAKE_ONE,
                     upstream->descriptors, status_message(&status).data);
    else if (upstream->schema->service_count == 0)
        loader_error(loader, line, "\"%s\" describes no service; " HOW_TO_MAKE_ONE,
                     upstream->descriptors);
    status_fini(&status);
    string_fini(&file);
}

void check_merged_fields(struct loader *loader, const struct route_config *route,
                         const struct schema *schema) {
    struct status status = route_check_fields(route, schema);
    if (status.code != RPC_OK)
        loader_error(loader, route->merge.item.line, "merge: %s", status_message(&status).data);
    status_fini(&status);
}
