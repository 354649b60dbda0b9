#include "gateway/services/reflection/view.h"

#include "rpc/grpc/reflection.h"
#include "rpc/protobuf/field_numbers.h"

#include <stdlib.h>

bool part_leads_to(const struct part *part, const struct proto_method *method) {
    struct request would_be = *part->view->request;
    would_be.path = method->path;
    struct destination destination = router_find(part->view->router, &would_be);
    return route_serves(destination.route, &would_be) && destination.upstream == part->upstream &&
           filters_allow(destination.route->filters, &part->view->credentials);
}

bool part_serves(const struct part *part, const struct proto_service *service) {
    for (size_t i = 0; i < service->method_count; i++)
        if (part_leads_to(part, &service->methods[i]))
            return true;
    return false;
}

/* Some files of one pool, and all that they import, directly or not. */
struct closure {
    const struct proto_file **files;
    bool *is_included; /* By a file's index. */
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

bool part_hides(const struct part *part, const struct proto_file *file) {
    bool has_service = false;
    for (size_t i = 0; i < proto_pool_service_count(file->pool); i++) {
        const struct proto_service *service = proto_pool_service_at(file->pool, i);
        if (service->file == file && part_serves(part, service))
            return false;
        has_service |= service->file == file;
    }
    if (!has_service)
        return false;
    const struct schema *schema = part->lookup.schema;
    struct closure needed;
    bool is_held = closure_init(&needed, file->pool);
    for (size_t i = 0; is_held && i < schema->service_count; i++)
        if (part_serves(part, schema->services[i]))
            closure_add(&needed, schema->services[i]->file);
    bool is_needed = is_held && needed.is_included[file->index];
    closure_fini(&needed);
    return !is_needed;
}

/* File names. A client keeps one file for each name, so where two upstreams have unrelated files
 * of the same name, the later one's goes by UPSTREAM/NAME. Two versions of one file keep their
 * name, since a client may refuse two files that define the same symbols. */

static struct text name_of(const struct part *part) {
    const struct config *config = part->view->router->snapshot->config;
    return text_of(part->upstream == LOCAL_UPSTREAM
                       ? "local"
                       : config->upstreams.at[part->upstream].item.name);
}

static bool may_stand_for(const struct proto_file *other, const struct proto_file *file) {
    for (size_t i = 0; i < proto_pool_service_count(file->pool); i++) {
        const struct proto_service *service = proto_pool_service_at(file->pool, i);
        if (service->file == file &&
            proto_pool_file_of_symbol(other->pool, service->full_name) != other)
            return false;
    }
    return text_equals(other->package, file->package);
}

/* Accepts NULL. */
static bool is_renamed(const struct part *part, const struct proto_file *file) {
    for (const struct part *earlier = part->view->parts; file && earlier < part; earlier++) {
        const struct proto_file *other =
            earlier->is_visible ? proto_pool_file(part_pool(earlier), file->name) : NULL;
        if (other)
            return !may_stand_for(other, file);
    }
    return false;
}

const struct proto_file *part_find_file(const struct part *part, struct text name) {
    const struct proto_file *file = proto_pool_file(part_pool(part), name);
    if (file && !is_renamed(part, file))
        return file;
    if (!text_equals(text_split(&name, '/'), name_of(part)) || !name.data)
        return NULL;
    file = proto_pool_file(part_pool(part), name);
    return is_renamed(part, file) ? file : NULL;
}

static void add_file(const struct part *part, const struct proto_file *file, struct string *out) {
    size_t mark = wire_begin(out, FILES_FILE);
    struct wire_reader reader = {.rest = file->serialized};
    struct text before = reader.rest;
    for (struct wire_field field; wire_next(&reader, &field); before = reader.rest) {
        bool is_name =
            field.type == WIRE_BYTES && (field.number == FILE_NAME || field.number == FILE_IMPORT);
        if (is_name && is_renamed(part, proto_pool_file(file->pool, field.bytes))) {
            size_t name = wire_begin(out, field.number);
            string_printf(out, "%.*s/%.*s", TEXT_ARGS(name_of(part)), TEXT_ARGS(field.bytes));
            wire_end(out, name);
        } else {
            output_text(out, (struct text){before.data, before.length - reader.rest.length});
        }
    }
    wire_end(out, mark);
}

void part_add_files(const struct part *part, const struct proto_file *root, struct string *out) {
    struct closure closure;
    if (closure_init(&closure, root->pool))
        closure_add(&closure, root);
    else
        out->is_broken = true;
    size_t mark = wire_begin(out, ANSWER_FILES);
    for (size_t i = 0; i < closure.count; i++)
        add_file(part, closure.files[i], out);
    wire_end(out, mark);
    closure_fini(&closure);
}
