/* Chooses among routes that have `fields`. A request's head leaves some candidates: the routes that
 * it matches, in order of precedence, up to the first that has no `fields`. Its first message then
 * decides. Any reactor may call these. */
#pragma once

#include "gateway/routing/snapshot.h"
#include "rpc/fields/field_set.h"

/* Health and reflection calls need no route, take no device slot, and have no fields or keys. */
bool is_health_or_reflection(struct text path);

/* Returns the request's route, which may be the default route. If the choice depends on the first
 * message, returns the placeholder for one of the candidates. A CORS preflight gets a route that
 * will answer it, if there is one. */
const struct route *route_choose_by_head(const struct snapshot *snapshot,
                                         const struct request *request);
/* Never returns a placeholder. */
const struct route *route_choose_by_fields(const struct snapshot *snapshot,
                                           const struct request *request,
                                           const struct field_set *fields);

/* Calls `visit` for each candidate, until it returns false. */
void route_visit_candidates(const struct snapshot *snapshot, const struct request *request,
                            bool (*visit)(const struct route *route, void *argument),
                            void *argument);

/* Returns the most that a candidate allows the request's origin, as request.cors. Use it only for a
 * request that has failed before its route was chosen, so that its page can read the error. */
uint8_t route_candidates_grant(const struct snapshot *snapshot, const struct request *request);

/* Whether some candidate would refuse this caller. Its stream's later messages must then be
 * screened. */
bool route_needs_screening(const struct snapshot *snapshot, const struct request *request);
/* Refuses a later message that may be meant for such a candidate. A message that has none of the
 * candidates' fields continues what the first one began. */
MUST_USE struct status route_screen_message(const struct snapshot *snapshot,
                                            const struct request *request,
                                            const struct field_set *fields);

/* These two take the fields that chose the route, or NULL if the head chose it. */

/* The status for a request that no route serves. */
struct status route_refuse_unmatched(const struct snapshot *snapshot, const struct request *request,
                                     const struct field_set *fields);
/* Refuses a request that a backend may read as one for a guarded route. */
MUST_USE struct status route_check_ambiguity(const struct snapshot *snapshot,
                                             const struct route *route,
                                             const struct request *request,
                                             const struct field_set *fields);
