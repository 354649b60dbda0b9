/* Server reflection, as the union of the services that this caller's routes and credentials lead
 * to. */
#include "rpc/grpc/reflection.h"
#include "gateway/services/methods.h"
#include "gateway/services/reflection/view.h"
#include "rpc/grpc/server_call.h"

#include <stdlib.h>

enum {
    PATIENCE_MS = 2000, /* An upstream that takes longer is left out. */
    LARGEST_REQUEST = 64 << 10,
    MOST_FRUITLESS_WAITS = 8, /* After these, a call gets only what is known already. */
};

struct reflection {
    struct server_call server_call;
    struct view view;
    size_t awaited;
    struct task resume;
    struct buffer unanswered; /* A request about which the upstreams are being asked. */
    size_t fruitless_waits;
    struct budget_account *account;
    size_t charge;
    /* The part that last answered. Files that it imports must come from there too, since another
     * upstream may have another version of them. */
    const struct part *latest;
    struct part parts[];
};

static struct reflection *reflection_of(struct call *call) {
    return CONTAINER_OF(call, struct reflection, server_call.call);
}

static struct reflection *owner_of(const struct part *part) {
    return CONTAINER_OF(part->view, struct reflection, view);
}

static void update_visibility(struct part *part) {
    const struct schema *schema = part->lookup.schema;
    part->is_visible = false;
    for (size_t i = 0; schema && !part->is_visible && i < schema->service_count; i++)
        part->is_visible = part_serves(part, schema->services[i]);
}

static void on_found(struct schema_lookup *lookup) {
    struct part *part = CONTAINER_OF(lookup, struct part, lookup);
    update_visibility(part);
    if (--owner_of(part)->awaited == 0)
        server_call_set_paused(&owner_of(part)->server_call, false);
}

/* Answers. */

static bool is_listed_earlier(const struct part *part, struct text name) {
    for (const struct part *other = part->view->parts; other < part; other++) {
        for (size_t i = 0; other->is_visible && i < other->lookup.schema->service_count; i++) {
            const struct proto_service *service = other->lookup.schema->services[i];
            if (text_equals(service->full_name, name) && part_serves(other, service))
                return true;
        }
    }
    return false;
}

static void add_services(const struct reflection *self, struct string *out) {
    size_t list = wire_begin(out, ANSWER_SERVICES);
    for (const struct part *part = self->parts; part < self->parts + self->view.part_count;
         part++) {
        for (size_t i = 0; part->is_visible && i < part->lookup.schema->service_count; i++) {
            const struct proto_service *service = part->lookup.schema->services[i];
            if (!part_serves(part, service) || is_listed_earlier(part, service->full_name))
                continue;
            size_t entry = wire_begin(out, SERVICES_SERVICE);
            wire_add_bytes(out, SERVICE_NAME, service->full_name);
            wire_end(out, entry);
        }
    }
    wire_end(out, list);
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

static uint32_t extension_number(struct text question) {
    uint32_t number = 0;
    struct wire_reader reader = {.rest = question};
    for (struct wire_field field; wire_next(&reader, &field);)
        if (field.number == EXTENSION_NUMBER)
            number = (uint32_t)field.value;
    return number;
}

static const struct proto_file *find_extension(const struct proto_pool *pool,
                                               struct text question) {
    return proto_pool_file_of_extension(pool, wire_find_bytes(question, EXTENSION_TYPE),
                                        extension_number(question));
}

static bool answer_from(const struct part *part, struct wire_field question, struct string *out) {
    if (!part || !part->is_visible)
        return false;
    const struct proto_pool *pool = part_pool(part);
    if (question.number == ASK_EXTENSION_NUMBERS) {
        const struct proto_message *type = proto_pool_message(pool, question.bytes);
        if (!type || part_hides(part, type->file))
            return false;
        add_extension_numbers(type, out);
        return true;
    }
    const struct proto_file *file =
        question.number == ASK_FILE_BY_NAME     ? part_find_file(part, question.bytes)
        : question.number == ASK_FILE_OF_SYMBOL ? proto_pool_file_of_symbol(pool, question.bytes)
                                                : find_extension(pool, question.bytes);
    if (!file || part_hides(part, file))
        return false;
    part_add_files(part, file, out);
    owner_of(part)->latest = part;
    return true;
}

/* The part that would get the calls, if the symbol is a service or a method. */
static const struct part *find_server(const struct reflection *self, struct text symbol) {
    const char *dot = symbol.length ? memrchr(symbol.data, '.', symbol.length) : NULL;
    struct text parent = {symbol.data, dot ? (size_t)(dot - symbol.data) : 0};
    for (const struct part *part = self->parts; part < self->parts + self->view.part_count;
         part++) {
        if (!part->is_visible)
            continue;
        const struct proto_service *service = proto_pool_service(part_pool(part), symbol);
        if (service && part_serves(part, service))
            return part;
        service = dot ? proto_pool_service(part_pool(part), parent) : NULL;
        struct text name = {dot ? dot + 1 : NULL, dot ? symbol.length - parent.length - 1 : 0};
        const struct proto_method *method = service ? proto_method_by_name(service, name) : NULL;
        if (method && part_leads_to(part, method))
            return part;
    }
    return NULL;
}

/* False if no part knows the answer. */
static bool add_answer(struct reflection *self, struct wire_field question, struct string *out) {
    if (question.number == ASK_SERVICES) {
        add_services(self, out);
        return true;
    }
    bool is_answered = (question.number == ASK_FILE_OF_SYMBOL &&
                        answer_from(find_server(self, question.bytes), question, out)) ||
                       answer_from(self->latest, question, out);
    for (size_t i = 0; i < self->view.part_count && !is_answered; i++)
        is_answered = answer_from(&self->parts[i], question, out);
    return is_answered;
}

/* Returns what is wrong with the request, or NULL. */
static const char *read_question(struct text request, struct wire_field *question) {
    *question = (struct wire_field){0};
    struct wire_reader reader = {.rest = request};
    for (struct wire_field field; wire_next(&reader, &field);)
        if (field.type == WIRE_BYTES && field.number >= ASK_FILE_BY_NAME &&
            field.number <= ASK_SERVICES)
            *question = field;
    return reader.error;
}

/* Returns whether it replied. It always does if `is_final`, if only that the answer is unknown. */
static bool reply(struct reflection *self, struct text request, bool is_final) {
    struct wire_field question;
    read_question(request, &question);
    struct string response = {0};
    wire_add_bytes(&response, ANSWER_HOST, wire_find_bytes(request, ASK_HOST));
    wire_add_bytes(&response, ANSWER_QUESTION, request);
    if (!question.number) {
        add_error(RPC_INVALID_ARGUMENT, "the request asks nothing", &response);
    } else if (!add_answer(self, question, &response)) {
        if (!is_final) {
            string_fini(&response);
            return false;
        }
        add_error(RPC_NOT_FOUND, "no upstream that this caller can reach describes it", &response);
    }
    server_call_reply(&self->server_call, &response);
    /* One read can hold thousands of questions, so each is answered in a step of its own. */
    loop_defer_step(self->server_call.call.loop, &self->resume);
    return true;
}

/* Asking the upstreams. */

static void cancel_refreshes(struct reflection *self) {
    for (size_t i = 0; i < self->view.part_count; i++)
        schema_refresh_cancel(&self->parts[i].refresh);
    self->awaited = 0;
}

static void apply_refresh(struct part *part) {
    if (!part->refresh.newer)
        return;
    schema_release(part->lookup.schema);
    part->lookup.schema = part->refresh.newer;
    part->refresh.newer = NULL;
    update_visibility(part);
}

static void on_refreshed(struct schema_refresh *refresh) {
    struct part *part = CONTAINER_OF(refresh, struct part, refresh);
    struct reflection *self = owner_of(part);
    struct text request = slice_text(buffer_next(&self->unanswered, (struct slice){0}));
    bool has_news = refresh->newer != NULL;
    apply_refresh(part);
    self->awaited--;
    if (!has_news || !reply(self, request, false)) {
        if (self->awaited)
            return;
        self->fruitless_waits++;
        reply(self, request, true);
    }
    cancel_refreshes(self);
    buffer_clear(&self->unanswered);
}

static void add_unknown(struct unknowns *unknowns, struct wire_field question) {
    if (question.number == ASK_FILE_OF_EXTENSION)
        unknowns_add_number(unknowns, UNKNOWN_EXTENSION,
                            wire_find_bytes(question.bytes, EXTENSION_TYPE),
                            extension_number(question.bytes));
    else
        unknowns_add(unknowns, question.number == ASK_FILE_BY_NAME ? UNKNOWN_FILE : UNKNOWN_SYMBOL,
                     question.bytes);
}

static void start_refreshes(struct reflection *self, struct wire_field question) {
    struct unknowns unknowns = {0};
    add_unknown(&unknowns, question);
    for (struct part *part = self->parts; part < self->parts + self->view.part_count; part++) {
        /* Each schema that has replaced the part's own may lack it too. */
        bool is_settled = !part->is_visible;
        while (!is_settled &&
               schema_refresh_start(&part->refresh, part->lookup.schema, &unknowns,
                                    self->server_call.call.loop, self->view.request)) {
            is_settled = !part->refresh.newer;
            apply_refresh(part);
        }
        self->awaited += !is_settled;
    }
    unknowns_fini(&unknowns);
}

static void on_message(struct server_call *server_call, struct text request) {
    struct reflection *self = reflection_of(&server_call->call);
    struct wire_field question;
    const char *error = read_question(request, &question);
    if (error) {
        call_fail(&server_call->call, RPC_INVALID_ARGUMENT, "the request is malformed: %s", error);
        return;
    }
    server_call_set_paused(server_call, true);
    if (reply(self, request, self->fruitless_waits == MOST_FRUITLESS_WAITS))
        return;
    start_refreshes(self, question);
    if (reply(self, request, !self->awaited))
        cancel_refreshes(self);
    else if (!buffer_add(&self->unanswered, slice_of(request)))
        call_fail_to_hold(&server_call->call);
}

static void resume(struct task *task) {
    server_call_set_paused(&CONTAINER_OF(task, struct reflection, resume)->server_call, false);
}

static void on_end(struct server_call *server_call) {
    call_end(&server_call->call, (struct status){0});
}

/* The call. */

static void reflection_start(struct call *call) {
    struct reflection *self = reflection_of(call);
    self->awaited = self->view.part_count;
    server_call_set_paused(&self->server_call, true);
    for (struct part *part = self->parts; part < self->parts + self->view.part_count; part++)
        if (schema_lookup_start(&part->lookup, self->view.router->snapshot->schemas, call->loop,
                                part->upstream, (struct text){0}, PATIENCE_MS * MILLISECOND,
                                self->view.request->deadline_ns))
            on_found(&part->lookup);
}

/* The view's credentials end with the call. */
static void reflection_stop(struct call *call) {
    struct reflection *self = reflection_of(call);
    for (size_t i = 0; i < self->view.part_count; i++)
        schema_lookup_cancel(&self->parts[i].lookup);
    cancel_refreshes(self);
}

static void reflection_free(struct call *call) {
    struct reflection *self = reflection_of(call);
    for (size_t i = 0; i < self->view.part_count; i++)
        schema_lookup_fini(&self->parts[i].lookup);
    task_cancel(&self->resume);
    buffer_clear(&self->unanswered);
    server_call_fini(&self->server_call);
    budget_give(self->account, self->charge);
    free(self);
}

static void add_part(struct reflection *self, size_t upstream) {
    self->parts[self->view.part_count++] = (struct part){.lookup.on_found = on_found,
                                                         .refresh.on_done = on_refreshed,
                                                         .view = &self->view,
                                                         .upstream = upstream};
}

struct call *reflection_new(const struct destination *destination, struct request *request,
                            struct caller *caller) {
    static const struct call_ops call_ops = {SERVER_CALL_OPS, .start = reflection_start,
                                             .stop = reflection_stop, .free = reflection_free};
    static const struct server_call_ops ops = {.on_message = on_message, .on_end = on_end};
    struct router *router = destination->router;
    const struct config *config = router->snapshot->config;
    size_t size = sizeof(struct reflection) + (config->upstreams.count + 1) * sizeof(struct part);
    struct reflection *self = calloc(1, size);
    bool *has_part = calloc(config->upstreams.count + 1, sizeof *has_part);
    if (!self || !has_part) {
        free(self);
        free(has_part);
        return NULL;
    }
    server_call_init(&self->server_call, &call_ops, &ops, router->loop, request, LARGEST_REQUEST,
                     caller);
    self->view = (struct view){router, request, self->parts, 0, credentials_of(request)};
    for (size_t i = 0; i < config->routes.count; i++) {
        size_t upstream = config->routes.at[i].upstream;
        if (upstream != LOCAL_UPSTREAM && !has_part[upstream] &&
            config->upstreams.at[upstream].connections.protocol == PROTOCOL_GRPC &&
            filters_allow(router->snapshot->routes[i].filters, &self->view.credentials)) {
            has_part[upstream] = true;
            add_part(self, upstream);
        }
    }
    free(has_part);
    add_part(self, LOCAL_UPSTREAM);
    self->resume.run = resume;
    self->account = self->unanswered.account = request->account;
    if (budget_take(self->account, size))
        self->charge = size;
    else
        call_fail_to_hold(&self->server_call.call);
    return &self->server_call.call;
}
