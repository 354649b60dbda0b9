#include "gateway/services/reflection/upstream_view.h"

#include "rpc/grpc/reflection.h"
#include "rpc/protobuf/field_numbers.h"

#include <stdlib.h>

bool view_serves_method(const struct upstream_view *view, const struct proto_method *method) {
    struct request candidate = *view->scope->request;
    candidate.path = method->path;
    struct destination destination = router_find(view->scope->router, &candidate);
    return route_serves(destination.route, &candidate) && destination.upstream == view->upstream &&
           filters_allow(destination.route->filters, &view->scope->credentials);
}

bool view_serves(const struct upstream_view *view, const struct proto_service *service) {
    for (size_t i = 0; i < service->method_count; i++)
        if (view_serves_method(view, &service->methods[i]))
            return true;
    return false;
}

/* Some files of one pool, with their transitive imports. */
struct closure {
    const struct proto_file **files;
    bool *is_included; /* Indexed by proto_file.index. */
    size_t count;
};

static bool closure_init(struct closure *closure, const struct proto_pool *pool) {
    size_t total = proto_pool_file_count(pool);
    *closure = (struct closure){.files = calloc(total, sizeof(void *)),
                                .is_included = calloc(total, sizeof(bool))};
    return closure->files && closure->is_included;
}

static void closure_fini(struct closure *closure) {
    free(closure->files);
    free(closure->is_included);
}

static void include(struct closure *closure, const struct proto_file *file) {
    if (file && !closure->is_included[file->index]) {
        closure->is_included[file->index] = true;
        closure->files[closure->count++] = file;
    }
}

static void closure_add(struct closure *closure, const struct proto_file *root) {
    size_t next = closure->count;
    for (include(closure, root); next < closure->count; next++)
        for (size_t i = 0; i < closure->files[next]->import_count; i++)
            include(closure, proto_pool_file(root->pool, closure->files[next]->imports[i]));
}

bool view_hides(const struct upstream_view *view, const struct proto_file *file) {
    bool has_service = false;
    for (size_t i = 0; i < proto_pool_service_count(file->pool); i++) {
        const struct proto_service *service = proto_pool_service_at(file->pool, i);
        if (service->file == file && view_serves(view, service))
            return false;
        has_service |= service->file == file;
    }
    if (!has_service)
        return false;
    const struct schema *schema = view->lookup.schema;
    struct closure needed;
    bool is_allocated = closure_init(&needed, file->pool);
    for (size_t i = 0; is_allocated && i < schema->service_count; i++)
        if (view_serves(view, schema->services[i]))
            closure_add(&needed, schema->services[i]->file);
    bool is_needed = is_allocated && needed.is_included[file->index];
    closure_fini(&needed);
    return !is_needed;
}

/* File names. A client keeps one file for each name. So if two upstreams have unrelated files with
 * the same name, the later upstream's file is renamed to UPSTREAM/NAME. Two versions of one file
 * keep their name, because a client may reject two files that define the same symbols. */

static struct text upstream_name(const struct upstream_view *view) {
    const struct config *config = view->scope->router->snapshot->config;
    return text_of(view->upstream == LOCAL_UPSTREAM
                       ? "local"
                       : config->upstreams.at[view->upstream].item.name);
}

static bool is_version_of(const struct proto_file *other, const struct proto_file *file) {
    for (size_t i = 0; i < proto_pool_service_count(file->pool); i++) {
        const struct proto_service *service = proto_pool_service_at(file->pool, i);
        if (service->file == file &&
            proto_pool_file_of_symbol(other->pool, service->full_name) != other)
            return false;
    }
    return text_equals(other->package, file->package);
}

/* `file` may be NULL. */
static bool is_renamed(const struct upstream_view *view, const struct proto_file *file) {
    for (const struct upstream_view *earlier = view->scope->views; file && earlier < view;
         earlier++) {
        const struct proto_file *other =
            earlier->is_visible ? proto_pool_file(view_pool(earlier), file->name) : NULL;
        if (other)
            return !is_version_of(other, file);
    }
    return false;
}

const struct proto_file *view_find_file(const struct upstream_view *view, struct text name) {
    const struct proto_file *file = proto_pool_file(view_pool(view), name);
    if (file && !is_renamed(view, file))
        return file;
    if (!text_equals(text_split(&name, '/'), upstream_name(view)) || !name.data)
        return NULL;
    file = proto_pool_file(view_pool(view), name);
    return is_renamed(view, file) ? file : NULL;
}

static void add_file(const struct upstream_view *view, const struct proto_file *file,
                     struct string *out) {
    size_t mark = wire_begin(out, REFLECTION_FILE_DESCRIPTOR_PROTO);
    struct wire_reader reader = {.rest = file->serialized};
    struct text before = reader.rest;
    for (struct wire_field field; wire_next(&reader, &field); before = reader.rest) {
        bool is_name =
            field.type == WIRE_BYTES && (field.number == FILE_NAME || field.number == FILE_IMPORT);
        if (is_name && is_renamed(view, proto_pool_file(file->pool, field.bytes))) {
            size_t name = wire_begin(out, field.number);
            string_printf(out, "%.*s/%.*s", TEXT_ARGS(upstream_name(view)), TEXT_ARGS(field.bytes));
            wire_end(out, name);
        } else {
            output_text(out, (struct text){before.data, before.length - reader.rest.length});
        }
    }
    wire_end(out, mark);
}

void view_add_files(const struct upstream_view *view, const struct proto_file *root,
                    struct string *out) {
    struct closure closure;
    if (closure_init(&closure, root->pool))
        closure_add(&closure, root);
    else
        out->is_broken = true;
    size_t mark = wire_begin(out, REFLECTION_FILE_DESCRIPTOR_RESPONSE);
    for (size_t i = 0; i < closure.count; i++)
        add_file(view, closure.files[i], out);
    wire_end(out, mark);
    closure_fini(&closure);
}
