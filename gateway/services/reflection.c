/* Server reflection, as the union of the services that this caller's routes lead to. */
#include "gateway/services/local.h"

#include "rpc/grpc/responder.h"
#include "rpc/reflection/protocol.h"

#include <stdlib.h>

enum {
    PATIENCE_MS = 2000, /* An upstream that takes longer is left out. */
    LARGEST_REQUEST = 64 << 10,
};

enum { FILE_NAME = 1, FILE_IMPORT = 3 }; /* Fields of FileDescriptorProto. */

/* One upstream's share of the union. */
struct part {
    struct lookup lookup;
    struct reflection *owner;
    size_t upstream;
    bool is_visible; /* The caller can reach one of its methods. */
};

struct reflection {
    struct responder responder;
    struct router *router;
    const struct request *request;
    size_t awaited;
    /* The part that last answered. Files that it imports must come from there too, since another
     * upstream may have another version of them. */
    const struct part *latest;
    size_t part_count;
    struct part parts[];
};

static struct reflection *reflection_of(struct call *call) {
    return CONTAINER_OF(call, struct reflection, responder.call);
}

/* What the caller can reach. */

static bool leads_to(const struct part *part, const struct proto_method *method) {
    struct request probe = *part->owner->request;
    struct destination destination;
    probe.path = method->path;
    return router_find(part->owner->router, &probe, &destination) &&
           destination.upstream == part->upstream;
}

static bool serves(const struct part *part, const struct proto_service *service) {
    for (size_t i = 0; i < service->method_count; i++)
        if (leads_to(part, &service->methods[i]))
            return true;
    return false;
}

static void on_found(struct lookup *lookup) {
    struct part *part = CONTAINER_OF(lookup, struct part, lookup);
    for (size_t i = 0; lookup->schema && i < lookup->schema->service_count; i++)
        part->is_visible = part->is_visible || serves(part, lookup->schema->services[i]);
    if (--part->owner->awaited == 0)
        responder_set_paused(&part->owner->responder, false);
}

static const struct proto_pool *pool_of(const struct part *part) {
    return part->lookup.schema->pool;
}

/* Answers. */

static bool is_listed_earlier(const struct part *part, struct text name) {
    for (const struct part *other = part->owner->parts; other < part; other++) {
        for (size_t i = 0; other->is_visible && i < other->lookup.schema->service_count; i++) {
            const struct proto_service *service = other->lookup.schema->services[i];
            if (text_equals(service->full_name, name) && serves(other, service))
                return true;
        }
    }
    return false;
}

static void add_services(const struct reflection *self, struct string *out) {
    size_t list = wire_begin(out, ANSWER_SERVICES);
    for (const struct part *part = self->parts; part < self->parts + self->part_count; part++) {
        for (size_t i = 0; part->is_visible && i < part->lookup.schema->service_count; i++) {
            const struct proto_service *service = part->lookup.schema->services[i];
            if (!serves(part, service) || is_listed_earlier(part, service->full_name))
                continue;
            size_t entry = wire_begin(out, SERVICES_SERVICE);
            wire_add_bytes(out, SERVICE_NAME, service->full_name);
            wire_end(out, entry);
        }
    }
    wire_end(out, list);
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

/* A file of services that the caller cannot reach, unless one that it can reach needs the file. */
static bool is_hidden(const struct part *part, const struct proto_file *file) {
    bool has_service = false;
    for (size_t i = 0; i < proto_pool_service_count(file->pool); i++) {
        const struct proto_service *service = proto_pool_service_at(file->pool, i);
        if (service->file == file && serves(part, service))
            return false;
        has_service |= service->file == file;
    }
    if (!has_service)
        return false;
    const struct schema *schema = part->lookup.schema;
    struct closure needed;
    bool is_held = closure_init(&needed, file->pool);
    for (size_t i = 0; is_held && i < schema->service_count; i++)
        if (serves(part, schema->services[i]))
            closure_add(&needed, schema->services[i]->file);
    bool is_needed = is_held && needed.is_included[file->index];
    closure_fini(&needed);
    return !is_needed;
}

/* File names. A client keeps one file for each name, so where two upstreams have unrelated files
 * of the same name, the later one's goes by UPSTREAM/NAME. Two versions of one file keep their
 * name, since a client may refuse two files that define the same symbols. */

static struct text name_of(const struct part *part) {
    const struct config *config = part->owner->router->plan->config;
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
    for (const struct part *earlier = part->owner->parts; file && earlier < part; earlier++) {
        const struct proto_file *other =
            earlier->is_visible ? proto_pool_file(pool_of(earlier), file->name) : NULL;
        if (other)
            return !may_stand_for(other, file);
    }
    return false;
}

static const struct proto_file *find_file(const struct part *part, struct text name) {
    const struct proto_file *file = proto_pool_file(pool_of(part), name);
    if (file && !is_renamed(part, file))
        return file;
    if (!text_equals(text_split(&name, '/'), name_of(part)) || !name.data)
        return NULL;
    file = proto_pool_file(pool_of(part), name);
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

/* The file, then its imports. */
static void add_files(const struct part *part, const struct proto_file *root, struct string *out) {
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

static void add_extension_numbers(const struct proto_message *type, struct string *out) {
    size_t mark = wire_begin(out, ANSWER_EXTENSION_NUMBERS);
    wire_add_bytes(out, EXTENSION_TYPE, type->full_name);
    for (size_t i = 0; i < type->field_count; i++)
        if (type->fields[i].is_extension)
            wire_add_varint(out, EXTENSION_NUMBER, type->fields[i].number);
    wire_end(out, mark);
}

static void add_error(enum rpc_code code, const char *message, struct string *out) {
    size_t mark = wire_begin(out, ANSWER_ERROR);
    wire_add_varint(out, ERROR_CODE, code);
    wire_add_bytes(out, ERROR_MESSAGE, text_of(message));
    wire_end(out, mark);
}

static const struct proto_file *find_extension(const struct proto_pool *pool,
                                               struct text question) {
    uint32_t number = 0;
    struct wire_reader reader = {.rest = question};
    for (struct wire_field field; wire_next(&reader, &field);)
        if (field.number == EXTENSION_NUMBER)
            number = (uint32_t)field.value;
    return proto_pool_file_of_extension(pool, wire_find_bytes(question, EXTENSION_TYPE), number);
}

static bool answer_from(const struct part *part, struct wire_field question, struct string *out) {
    if (!part || !part->is_visible)
        return false;
    const struct proto_pool *pool = pool_of(part);
    if (question.number == ASK_EXTENSION_NUMBERS) {
        const struct proto_message *type = proto_pool_message(pool, question.bytes);
        if (!type || is_hidden(part, type->file))
            return false;
        add_extension_numbers(type, out);
        return true;
    }
    const struct proto_file *file =
        question.number == ASK_FILE_BY_NAME     ? find_file(part, question.bytes)
        : question.number == ASK_FILE_OF_SYMBOL ? proto_pool_file_of_symbol(pool, question.bytes)
                                                : find_extension(pool, question.bytes);
    if (!file || is_hidden(part, file))
        return false;
    add_files(part, file, out);
    part->owner->latest = part;
    return true;
}

/* The part that would get the calls, if the symbol is a service or a method. */
static const struct part *find_server(const struct reflection *self, struct text symbol) {
    const char *dot = symbol.length ? memrchr(symbol.data, '.', symbol.length) : NULL;
    struct text parent = {symbol.data, dot ? (size_t)(dot - symbol.data) : 0};
    for (const struct part *part = self->parts; part < self->parts + self->part_count; part++) {
        if (!part->is_visible)
            continue;
        const struct proto_service *service = proto_pool_service(pool_of(part), symbol);
        if (service && serves(part, service))
            return part;
        service = dot ? proto_pool_service(pool_of(part), parent) : NULL;
        struct text name = {dot ? dot + 1 : NULL, dot ? symbol.length - parent.length - 1 : 0};
        const struct proto_method *method = service ? proto_method_by_name(service, name) : NULL;
        if (method && leads_to(part, method))
            return part;
    }
    return NULL;
}

static void add_answer(struct reflection *self, struct wire_field question, struct string *out) {
    if (question.number == ASK_SERVICES) {
        add_services(self, out);
        return;
    }
    bool is_answered = (question.number == ASK_FILE_OF_SYMBOL &&
                        answer_from(find_server(self, question.bytes), question, out)) ||
                       answer_from(self->latest, question, out);
    for (size_t i = 0; i < self->part_count && !is_answered; i++)
        is_answered = answer_from(&self->parts[i], question, out);
    if (!is_answered)
        add_error(RPC_NOT_FOUND, "no upstream that this caller can reach describes it", out);
}

static void on_message(struct responder *responder, struct text request) {
    struct wire_field question = {0};
    struct wire_reader reader = {.rest = request};
    for (struct wire_field field; wire_next(&reader, &field);)
        if (field.type == WIRE_BYTES && field.number >= ASK_FILE_BY_NAME &&
            field.number <= ASK_SERVICES)
            question = field;
    if (reader.error) {
        call_fail(&responder->call, RPC_INVALID_ARGUMENT, "the request is malformed: %s",
                  reader.error);
        return;
    }
    struct string response = {0};
    wire_add_bytes(&response, ANSWER_HOST, wire_find_bytes(request, ASK_HOST));
    wire_add_bytes(&response, ANSWER_QUESTION, request);
    if (question.number)
        add_answer(reflection_of(&responder->call), question, &response);
    else
        add_error(RPC_INVALID_ARGUMENT, "the request asks nothing", &response);
    responder_reply(responder, &response);
}

static void on_end(struct responder *responder) {
    call_end(&responder->call, (struct status){0});
}

/* The call. */

static void reflection_start(struct call *call) {
    struct reflection *self = reflection_of(call);
    self->awaited = self->part_count;
    responder_set_paused(&self->responder, true);
    for (struct part *part = self->parts; part < self->parts + self->part_count; part++)
        if (lookup_start(&part->lookup, self->router->catalog, call->loop, part->upstream,
                         (struct text){0}, PATIENCE_MS * MILLISECOND, self->request->deadline_ns))
            on_found(&part->lookup);
}

static void reflection_free(struct call *call) {
    struct reflection *self = reflection_of(call);
    for (size_t i = 0; i < self->part_count; i++)
        lookup_fini(&self->parts[i].lookup);
    responder_fini(&self->responder);
    free(self);
}

static void add_part(struct reflection *self, size_t upstream) {
    for (size_t i = 0; i < self->part_count; i++)
        if (self->parts[i].upstream == upstream)
            return;
    self->parts[self->part_count++] =
        (struct part){.lookup.on_found = on_found, .owner = self, .upstream = upstream};
}

struct call *reflection_new(struct router *router, struct request *request, struct caller *caller) {
    static const struct call_ops call_ops = {RESPONDER_OPS, .start = reflection_start,
                                             .free = reflection_free};
    static const struct responder_ops ops = {on_message, on_end};
    const struct config *config = router->plan->config;
    struct reflection *self =
        calloc(1, sizeof *self + (config->upstreams.count + 1) * sizeof(struct part));
    if (!self)
        return NULL;
    responder_init(&self->responder, &call_ops, &ops, router->loop, request, LARGEST_REQUEST,
                   caller);
    self->router = router;
    self->request = request;
    for (size_t i = 0; i < config->routes.count; i++) {
        size_t upstream = config->routes.at[i].upstream;
        if (upstream != LOCAL_UPSTREAM &&
            config->upstreams.at[upstream].settings.protocol == PROTOCOL_GRPC)
            add_part(self, upstream);
    }
    add_part(self, LOCAL_UPSTREAM);
    return &self->responder.call;
}
