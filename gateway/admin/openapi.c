#include "gateway/admin/openapi.h"

#include "gateway/admin/openapi_operation.h"
#include "gateway/config/rest.h"
#include "rpc/grpc/health.h"
#include "rpc/grpc/reflection.h"

/* The HTTP methods that OpenAPI has. A binding for any method is listed under the first few. */
static const struct text http_methods[] = {
    TEXT_INIT("get"),    TEXT_INIT("post"), TEXT_INIT("put"),     TEXT_INIT("patch"),
    TEXT_INIT("delete"), TEXT_INIT("head"), TEXT_INIT("options"), TEXT_INIT("trace")};
enum { COMMON_METHOD_COUNT = 5 };

/* The operations whose paths have one shape. OpenAPI forbids two such paths. */
struct path_item {
    struct path_item *next;
    const struct path_template *names;
    struct string operations; /* Members of a JSON object, each with a comma before it. */
    struct string keys;       /* Their names, separated by commas. */
};

struct document {
    const struct config *config;
    struct openapi_types types;
    struct name_table paths;      /* From a shape to its path_item. */
    struct name_table operations; /* From a method's path to a size_t count of its operations. */
    struct path_item *first, **end;
    struct arena arena;
    bool is_broken;
};

/* Returns the value of `name`, and first adds a zeroed one if need be. NULL when memory runs out.
 */
static void *find_or_add(struct document *self, struct name_table *table, struct text name,
                         size_t size) {
    char *value = name_table_find(table, name);
    if (value)
        return value;
    if ((value = arena_allocate(&self->arena, 1, size + name.length))) {
        name.data = memcpy(value + size, name.data, name.length);
        if (name_table_add(table, name, value))
            return value;
    }
    self->is_broken = true;
    return NULL;
}

static struct path_item *item_of(struct document *self, const struct path_template *template) {
    struct string shape = {0};
    openapi_add_path(template, false, &shape);
    struct path_item *item = find_or_add(self, &self->paths, string_text(&shape), sizeof *item);
    self->is_broken |= shape.is_broken;
    string_fini(&shape);
    if (item && !item->names) {
        item->names = template;
        *self->end = item;
        self->end = &item->next;
    }
    return item;
}

/* Does nothing if the path already has an operation under `key`. */
static void add_operation(struct document *self, struct text key,
                          struct openapi_operation operation) {
    const struct proto_method *method = operation.binding->method;
    struct path_item *item = item_of(self, &operation.binding->path);
    size_t *count = find_or_add(self, &self->operations, method->path, sizeof *count);
    if (!item || !count || text_has_token(string_text(&item->keys), key))
        return;
    struct string id = {0};
    string_printf(&id, "%.*s.%.*s", TEXT_ARGS(method->service->full_name), TEXT_ARGS(method->name));
    if (++*count > 1)
        string_printf(&id, "-%zu", *count);
    operation.id = string_text(&id);
    operation.names = item->names;
    string_printf(&item->keys, "%.*s,", TEXT_ARGS(key));
    string_printf(&item->operations, ",\n\"%.*s\":", TEXT_ARGS(key));
    openapi_add_operation(&self->types, &operation, &item->operations);
    self->is_broken |= id.is_broken || item->keys.is_broken || item->operations.is_broken;
    string_fini(&id);
}

static void add_binding(struct document *self, const struct rest_binding *binding) {
    const struct route_config *route = config_route_to(
        self->config, AMONG_ALL_ROUTES, binding->owner.upstream, binding->method->path);
    if (!route)
        route = config_route_to(self->config, AMONG_REST_ROUTES, binding->owner.upstream,
                                binding->method->path);
    struct openapi_operation operation = {.binding = binding, .route = route};
    bool is_any = text_equals(binding->http_method, REST_ANY_METHOD), is_listed = false;
    for (size_t i = 0; i < (is_any ? COMMON_METHOD_COUNT : LENGTH(http_methods)); i++) {
        if (is_any || text_equals_ignoring_case(binding->http_method, http_methods[i])) {
            add_operation(self, http_methods[i], operation);
            is_listed = true;
        }
    }
    char extension[64];
    snprintf(extension, sizeof extension, "x-%.*s", TEXT_ARGS(binding->http_method));
    if (!is_listed)
        add_operation(self, text_of(extension), operation);
}

/* Of the bindings with one shape, those that win are added first. */
static void add_bindings(struct document *self, const struct rest_table *table) {
    for (int is_last = 0; is_last <= 1; is_last++)
        for (const struct rest_binding *at = table->bindings; at; at = at->next)
            if (!at->is_outranked && is_last == (text_equals(at->http_method, REST_ANY_METHOD) ||
                                                 at->path.many < at->path.segment_count))
                add_binding(self, at);
}

/* A plain JSON call is like a binding that posts the whole message to the method's own path. */
static void add_method(struct document *self, const struct proto_method *method,
                       const struct route_config *route) {
    struct rest_binding *binding = arena_allocate(&self->arena, 1, sizeof *binding);
    if (!binding) {
        self->is_broken = true;
        return;
    }
    *binding = (struct rest_binding){.method = method, .has_body = true};
    struct status status = path_template_parse(&binding->path, method->path, &self->arena);
    self->is_broken |= status.code == RPC_RESOURCE_EXHAUSTED;
    if (status.code == RPC_OK)
        add_operation(self, TEXT("post"), (struct openapi_operation){binding, route, NULL, {0}});
    status_fini(&status);
}

/* The gateway answers health checks that no route takes. Reflection is no use as JSON. */
static void add_methods(struct document *self, size_t upstream, const struct schema *schema) {
    for (size_t i = 0; schema && i < schema->service_count; i++) {
        for (size_t j = 0; j < schema->services[i]->method_count; j++) {
            const struct proto_method *method = &schema->services[i]->methods[j];
            const struct route_config *route =
                config_route_to(self->config, AMONG_ALL_ROUTES, upstream, method->path);
            bool is_health = upstream == LOCAL_UPSTREAM &&
                             text_starts_with(method->path, TEXT(HEALTH_PREFIX)) &&
                             !config_routes_cover(self->config, method->path);
            if ((route || is_health) && !method->problem &&
                !text_starts_with(method->path, TEXT(REFLECTION_PREFIX)))
                add_method(self, method, route);
        }
    }
}

static void write_info(const struct config *config, struct schema *const *schemas,
                       struct string *out) {
    struct string text = {0};
    string_add(&text, TEXT("The methods that this gateway's listeners serve as JSON."));
    for (size_t i = 0; i < config->upstreams.count; i++) {
        const struct upstream_config *upstream = &config->upstreams.at[i];
        bool has_route = false;
        for (size_t j = 0; j < config->routes.count; j++)
            has_route |= config->routes.at[j].upstream == i;
        if (has_route && !schemas[i] && upstream->connections.protocol == PROTOCOL_GRPC)
            string_printf(&text, " Upstream %s is left out, because its types are unknown.",
                          upstream->item.name);
    }
    string_add(out, TEXT("\"info\":{\"title\":\"fangate\",\"version\":\"" FANGATE_VERSION
                         "\",\"description\":"));
    string_add_json(out, string_text(&text));
    string_add(out, TEXT("}"));
    out->is_broken |= text.is_broken;
    string_fini(&text);
}

/* Frees the items' strings. */
static void write_paths(struct document *self, struct string *out) {
    string_add(out, TEXT("\"paths\":{"));
    for (struct path_item *item = self->first; item; item = item->next) {
        struct string path = {0};
        struct text operations = string_text(&item->operations);
        openapi_add_path(item->names, true, &path);
        string_add(out, item == self->first ? TEXT("\n") : TEXT(",\n"));
        string_add_json(out, string_text(&path));
        string_add(out, TEXT(":{"));
        string_add(out, text_after(operations, size_min(1, operations.length)));
        string_add(out, TEXT("}"));
        out->is_broken |= path.is_broken;
        string_fini(&path);
        string_fini(&item->operations);
        string_fini(&item->keys);
    }
    string_add(out, TEXT("}"));
}

static void write_components(struct document *self, struct string *out) {
    string_add(out,
               TEXT("\"components\":{"
                    "\"securitySchemes\":{\"" OPENAPI_BEARER
                    "\":{\"type\":\"http\",\"scheme\":\"bearer\"}},"
                    "\"responses\":{\"" OPENAPI_ERROR "\":{\"description\":\"A gRPC status.\","
                    "\"content\":{\"application/json\":{\"schema\":"
                    "{\"$ref\":\"#/components/schemas/" OPENAPI_ERROR "\"}}}}},"
                    "\"schemas\":{\n\"" OPENAPI_ERROR "\":{\"type\":\"object\",\"properties\":{"
                    "\"code\":{\"type\":\"integer\"},\"message\":{\"type\":\"string\"},"
                    "\"details\":{\"type\":\"array\",\"items\":{\"type\":\"object\"}}}}"));
    openapi_add_components(&self->types, out);
    string_add(out, TEXT("}}"));
}

void openapi_write(const struct config *config, struct schema *const *schemas, struct string *out) {
    struct document self = {.config = config, .end = &self.first};
    struct rest_table *table = config_rest_table(config, schemas);
    if (table)
        add_bindings(&self, table);
    for (size_t i = 0; i < config->upstreams.count; i++)
        add_methods(&self, i, schemas[i]);
    add_methods(&self, LOCAL_UPSTREAM, config->builtin);

    string_add(out, TEXT("{\"openapi\":\"3.0.3\","));
    write_info(config, schemas, out);
    string_add(out, TEXT(",\n"));
    write_paths(&self, out);
    string_add(out, TEXT(",\n"));
    write_components(&self, out);
    string_add(out, TEXT("}\n"));
    out->is_broken |= self.is_broken || !table;

    openapi_types_fini(&self.types);
    name_table_fini(&self.paths);
    name_table_fini(&self.operations);
    arena_fini(&self.arena);
    rest_table_release(table);
}
