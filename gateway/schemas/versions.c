#include "gateway/schemas/versions.h"

#include <stdlib.h>

enum { MAX_BYTES = 128 << 20 };

struct version {
    struct link link;
    size_t references;
    struct string files, services;
};

static struct version *version_of(struct link *link) {
    return CONTAINER_OF(link, struct version, link);
}

/* Positive if `version` sorts before `result`, and zero if they are equal. */
static int compare(const struct version *version, const struct reflection_result *result) {
    int order = proto_name_compare(string_text(&version->files), string_text(&result->files));
    return order ? order
                 : proto_name_compare(string_text(&version->services),
                                      string_text(&result->services));
}

void versions_release(struct versions *versions, struct version **reference) {
    struct version *version = *reference;
    *reference = NULL;
    if (!version || --version->references)
        return;
    link_remove(&version->link);
    versions->size -= version->files.length;
    versions->has_changed = true;
    string_fini(&version->files);
    string_fini(&version->services);
    free(version);
}

struct status versions_replace(struct versions *versions, struct version **reference,
                               struct reflection_result *result) {
    if (*reference && compare(*reference, result) == 0)
        return (struct status){0};
    versions_release(versions, reference);
    struct link *previous = NULL;
    LIST_EACH (link, &versions->list) {
        int order = compare(version_of(link), result);
        if (order == 0) {
            *reference = version_of(link);
            version_of(link)->references++;
            return (struct status){0};
        }
        previous = order > 0 ? link : previous;
    }
    if (versions->size + result->files.length > MAX_BYTES)
        return status_new(RPC_RESOURCE_EXHAUSTED, "its endpoints' descriptors exceed 128 MiB");
    struct version *version = malloc(sizeof *version);
    if (!version)
        return status_no_memory();
    *version =
        (struct version){.references = 1, .files = result->files, .services = result->services};
    result->files = result->services = (struct string){0};
    list_insert_after(&versions->list, previous, &version->link);
    versions->size += version->files.length;
    versions->has_changed = true;
    *reference = version;
    return (struct status){0};
}

/* Drops an error that proto_pool_link will report again. */
static void ignore(struct status status) {
    status_fini(&status);
}

struct schema *versions_join(struct versions *versions, struct schema *builtin,
                             struct status *link_error) {
    struct proto_pool *pool = proto_pool_new(builtin->pool);
    if (!pool)
        return NULL;
    struct string services = {0};
    LIST_EACH (link, &versions->list) {
        ignore(proto_pool_add_set(pool, string_text(&version_of(link)->files)));
        string_add(&services, string_text(&version_of(link)->services));
        proto_pool_next_version(pool);
    }
    for (struct text name; (name = proto_pool_next_missing(pool)).data;) {
        const struct proto_file *file = proto_pool_file(builtin->pool, name);
        if (file)
            ignore(proto_pool_add_file(pool, file->serialized));
    }
    struct schema *schema = NULL;
    *link_error = proto_pool_link(pool);
    if (link_error->code != RPC_RESOURCE_EXHAUSTED && !services.is_broken)
        schema = schema_new(pool, string_text(&services));
    else
        proto_pool_free(pool);
    string_fini(&services);
    if (schema) {
        schema->fallback = schema_retain(builtin);
        versions->has_changed = false;
    }
    return schema;
}
