#include "gateway/routing/route_choice.h"

#include "gateway/filters/cors.h"
#include "gateway/routing/preflight.h"
#include "rpc/codecs/cors.h"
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

static bool allows(const struct snapshot *snapshot, const struct route *route,
                   const struct request *request) {
    if (cors_refuses(snapshot->config, route->config, request->origin))
        return false;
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

struct best_grant {
    struct text origin;
    enum cors_grant grant;
};

static bool raise_grant(const struct route *route, void *argument) {
    struct best_grant *best = argument;
    enum cors_grant grant = cors_find_grant(route->config, best->origin);
    best->grant = grant > best->grant ? grant : best->grant;
    return true;
}

uint8_t route_candidates_grant(const struct snapshot *snapshot, const struct request *request) {
    struct best_grant best = {request->origin, CORS_OFF};
    if (request->origin.data)
        route_visit_candidates(snapshot, request, raise_grant, &best);
    return (uint8_t)best.grant;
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
    const struct snapshot *snapshot;
    const struct request *request;
    bool is_allowed;
    const struct route *admits_origin; /* The first candidate that does, or NULL. */
};

static bool find_allowed(const struct route *route, void *argument) {
    struct admission *admission = argument;
    if (!admission->admits_origin &&
        !cors_refuses(admission->snapshot->config, route->config, admission->request->origin))
        admission->admits_origin = route;
    admission->is_allowed = allows(admission->snapshot, route, admission->request);
    return !admission->is_allowed;
}

/* A caller whom every candidate would refuse gets one at once, so that its body is never held. A
 * page gets one whose refusal it can read. */
OUT_OF_LINE static const struct route *defer_choice(const struct snapshot *snapshot,
                                                    const struct request *request,
                                                    const struct route *first) {
    if (is_health_or_reflection(request->path))
        return route_choose_by_fields(snapshot, request, NULL);
    struct admission admission = {.snapshot = snapshot, .request = request};
    route_visit_candidates(snapshot, request, find_allowed, &admission);
    if (admission.is_allowed)
        return first->placeholder;
    return admission.admits_origin ? admission.admits_origin : first;
}

const struct route *route_choose_by_head(const struct snapshot *snapshot,
                                         const struct request *request) {
    const struct route_config *route =
        request->origin.data ? preflight_find_route(&snapshot->route_table, request) : NULL;
    if (route)
        return route_or_default(snapshot, request, route);
    route = route_table_find(&snapshot->route_table, request);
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
    return admission->is_allowed = allows(admission->snapshot, route, admission->request);
}

bool route_needs_screening(const struct snapshot *snapshot, const struct request *request) {
    struct admission admission = {snapshot, request, .is_allowed = true};
    if (route_table_has_guards(&snapshot->route_table, request))
        route_visit_candidates(snapshot, request, find_refusing, &admission);
    return !admission.is_allowed;
}

struct screening {
    const struct snapshot *snapshot;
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
    screening->is_refused =
        certainty != NEVER_HOLDS && !allows(screening->snapshot, route, screening->request);
    return !screening->is_refused && certainty != ALWAYS_HOLDS;
}

struct status route_screen_message(const struct snapshot *snapshot, const struct request *request,
                                   const struct field_set *fields) {
    struct screening screening = {.snapshot = snapshot, .request = request, .fields = fields};
    route_visit_candidates(snapshot, request, screen, &screening);
    if (!screening.is_refused)
        return (struct status){0};
    return status_new(RPC_PERMISSION_DENIED, "a later message of the stream may be read as that of "
                                             "another route, which would refuse this caller");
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

struct ambiguity_check {
    struct route_checks checks;
    const struct snapshot *snapshot;
    const struct route_config *chosen;
    const struct request *request;
    const struct field_set *fields;
};

static enum certainty may_have_fields(const struct route_checks *checks,
                                      const struct route_config *route) {
    const struct ambiguity_check *self = CONTAINER_OF(checks, const struct ambiguity_check, checks);
    if (is_health_or_reflection(self->request->path))
        return NEVER_HOLDS;
    /* The head alone chooses a route with `fields` only if that route will refuse the caller. */
    if (self->chosen->fields.count && !self->fields)
        return route == self->chosen ? ALWAYS_HOLDS : NEVER_HOLDS;
    enum certainty certainty = certainty_of_fields(self->fields, route);
    /* A caller gains nothing by being taken for a route that admits it, so it may send any body. */
    bool is_harmless = certainty == MAY_HOLD &&
                       allows(self->snapshot, compiled(self->snapshot, route), self->request);
    return is_harmless ? NEVER_HOLDS : certainty;
}

/* A page gains nothing by being taken for the route of a backend that it does not reach. */
static bool refuses_origin(const struct route_checks *checks, const struct route_config *route) {
    const struct ambiguity_check *self = CONTAINER_OF(checks, const struct ambiguity_check, checks);
    return route->upstream == self->chosen->upstream &&
           cors_refuses(self->snapshot->config, route, self->request->origin);
}

struct status route_check_ambiguity(const struct snapshot *snapshot, const struct route *route,
                                    const struct request *request, const struct field_set *fields) {
    if (route->config->origins.count && cors_preflight_method(request).data)
        return (struct status){0}; /* It reaches no backend. */
    struct ambiguity_check check = {
        {may_have_fields, refuses_origin}, snapshot, route->config, request, fields};
    struct status status =
        route_table_check_ambiguity(&snapshot->route_table, route->config, request, &check.checks);
    if (status.code == RPC_INVALID_ARGUMENT && fields && fields->problem)
        status_replace(&status, status_new(status.code, "%s. The message is unreadable, because %s",
                                           status_message(&status).data, fields->problem));
    return status;
}
