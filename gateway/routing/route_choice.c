#include "gateway/routing/route_choice.h"

#include "rpc/grpc/health.h"
#include "rpc/grpc/reflection.h"

static bool is_reflection(struct text path) {
    return text_starts_with(path, TEXT(REFLECTION_PREFIX));
}

bool is_health_or_reflection(struct text path) {
    return is_reflection(path) || text_starts_with(path, TEXT(HEALTH_PREFIX));
}

static const struct route *compiled(const struct snapshot *snapshot,
                                    const struct route_config *route) {
    const struct config *config = snapshot->config;
    return &snapshot->routes[route ? (size_t)(route - config->routes.at) : config->routes.count];
}

/* The gateway answers reflection itself, unless a route names that service. */
static const struct route *route_or_default(const struct snapshot *snapshot,
                                            const struct request *request,
                                            const struct route_config *route) {
    bool is_skipped =
        route && is_reflection(request->path) && !is_reflection(text_of(route->match));
    return compiled(snapshot, is_skipped ? NULL : route);
}

static bool allows(const struct route *route, const struct request *request) {
    if (!route->filters)
        return true;
    struct credentials credentials = credentials_of(request);
    return filters_allow(route->filters, &credentials);
}

/* Candidates. */

struct visit {
    const struct snapshot *snapshot;
    bool (*visit)(const struct route *route, void *argument);
    void *argument;
};

static bool ends_visit(const struct route_config *route, void *argument) {
    const struct visit *visit = argument;
    return !visit->visit(compiled(visit->snapshot, route), visit->argument) || !route->fields.count;
}

void route_visit_candidates(const struct snapshot *snapshot, const struct request *request,
                            bool (*visit)(const struct route *route, void *argument),
                            void *argument) {
    route_table_find_if(&snapshot->route_table, request, ends_visit,
                        &(struct visit){snapshot, visit, argument});
}

/* Choosing. */

static bool has_fields(const struct route_config *route, void *fields) {
    for (size_t i = 0; i < route->fields.count; i++) {
        const struct field_config *wanted = &route->fields.at[i];
        if (!fields || !field_set_equals(fields, wanted->item.name, text_of(wanted->value)))
            return false;
    }
    return true;
}

const struct route *route_choose_by_fields(const struct snapshot *snapshot,
                                           const struct request *request,
                                           const struct field_set *fields) {
    return route_or_default(
        snapshot, request,
        route_table_find_if(&snapshot->route_table, request, has_fields, (void *)fields));
}

struct admission {
    const struct request *request;
    bool is_allowed;
};

static bool find_allowed(const struct route *route, void *argument) {
    struct admission *admission = argument;
    admission->is_allowed = allows(route, admission->request);
    return !admission->is_allowed;
}

/* A caller whom every candidate would refuse gets the first, so that its body is never held. */
OUT_OF_LINE static const struct route *defer_choice(const struct snapshot *snapshot,
                                                    const struct request *request,
                                                    const struct route *first) {
    if (is_health_or_reflection(request->path))
        return route_choose_by_fields(snapshot, request, NULL);
    struct admission admission = {.request = request};
    route_visit_candidates(snapshot, request, find_allowed, &admission);
    return admission.is_allowed ? first->stand_in : first;
}

const struct route *route_choose_by_head(const struct snapshot *snapshot,
                                         const struct request *request) {
    const struct route_config *route = route_table_find(&snapshot->route_table, request);
    return route && route->fields.count ? defer_choice(snapshot, request, compiled(snapshot, route))
                                        : route_or_default(snapshot, request, route);
}

/* Screening. */

static enum certainty certainty_of_fields(const struct field_set *fields,
                                          const struct route_config *route) {
    enum certainty least = ALWAYS_HOLDS;
    for (size_t i = 0; i < route->fields.count; i++) {
        const char *path = route->fields.at[i].item.name;
        struct text value = text_of(route->fields.at[i].value);
        if (!fields || field_set_is_uncertain(fields, path, value))
            least = MAY_HOLD;
        else if (!field_set_equals(fields, path, value))
            return NEVER_HOLDS;
    }
    return least;
}

static bool find_refusing(const struct route *route, void *argument) {
    struct admission *admission = argument;
    return admission->is_allowed = allows(route, admission->request);
}

bool route_needs_screening(const struct snapshot *snapshot, const struct request *request) {
    struct admission admission = {request, true};
    if (snapshot->route_table.has_auth)
        route_visit_candidates(snapshot, request, find_refusing, &admission);
    return !admission.is_allowed;
}

struct screening {
    const struct request *request;
    const struct field_set *fields;
    bool has_values, is_refused;
};

static bool screen(const struct route *route, void *argument) {
    struct screening *screening = argument;
    const struct route_config *config = route->config;
    for (size_t i = 0; i < config->fields.count; i++)
        screening->has_values |=
            field_set_may_have(screening->fields, config->fields.at[i].item.name);
    if (!config->fields.count && !screening->has_values)
        return false;
    enum certainty certainty = certainty_of_fields(screening->fields, config);
    screening->is_refused = certainty != NEVER_HOLDS && !allows(route, screening->request);
    return !screening->is_refused && certainty != ALWAYS_HOLDS;
}

struct status route_screen_message(const struct snapshot *snapshot, const struct request *request,
                                   const struct field_set *fields) {
    struct screening screening = {.request = request, .fields = fields};
    route_visit_candidates(snapshot, request, screen, &screening);
    if (!screening.is_refused)
        return (struct status){0};
    return status_new(RPC_PERMISSION_DENIED, "a later message of the stream may be read as that of "
                                             "another route, which needs authentication");
}

/* Refusing. */

struct status route_refuse_unmatched(const struct snapshot *snapshot, const struct request *request,
                                     const struct field_set *fields) {
    const struct route_config *nearest =
        fields ? route_table_find(&snapshot->route_table, request) : NULL;
    struct string detail = {0};
    for (size_t i = 0; nearest && i < nearest->fields.count && !(i && fields->problem); i++) {
        string_add(&detail, i ? TEXT(", ") : TEXT(": "));
        field_set_describe(fields, nearest->fields.at[i].item.name, &detail);
    }
    struct status status =
        status_new(RPC_UNIMPLEMENTED, "no route matches %.*s%s",
                   TEXT_ARGS(request_quoted_path(request)), string_text(&detail).data);
    status.http_status = 404;
    string_fini(&detail);
    return status;
}

struct evidence {
    struct field_judge judge;
    const struct snapshot *snapshot;
    const struct route_config *chosen;
    const struct request *request;
    const struct field_set *fields;
};

static enum certainty judge_fields(const struct field_judge *judge,
                                   const struct route_config *route) {
    const struct evidence *evidence = CONTAINER_OF(judge, const struct evidence, judge);
    if (is_health_or_reflection(evidence->request->path))
        return NEVER_HOLDS;
    if (route == evidence->chosen && !evidence->fields)
        return ALWAYS_HOLDS; /* Its auth is about to refuse the caller. */
    enum certainty certainty = certainty_of_fields(evidence->fields, route);
    /* A caller gains nothing by being taken for a route that admits it, so it may send any body. */
    bool is_harmless =
        certainty == MAY_HOLD && allows(compiled(evidence->snapshot, route), evidence->request);
    return is_harmless ? NEVER_HOLDS : certainty;
}

struct status route_check_ambiguity(const struct snapshot *snapshot, const struct route *route,
                                    const struct request *request, const struct field_set *fields) {
    struct evidence evidence = {{judge_fields}, snapshot, route->config, request, fields};
    return route_table_check_ambiguity(&snapshot->route_table, route->config, request,
                                       &evidence.judge);
}
