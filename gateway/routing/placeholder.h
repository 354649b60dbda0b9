/* Routes a call of a Gather by its fields. A Gather plans its calls before it converts their
 * messages, so it plans with a placeholder: a candidate's upstream, without that route's filters.
 * The real route is chosen and admitted when the call has its message. Reflection lists a method
 * under its placeholder too. */
#pragma once

#include "gateway/routing/router.h"

/* Returns the placeholder that suits the plan best, for a request whose route is not yet decided.
 */
const struct route *placeholder_choose(struct router *router, const struct request *request);

/* Consumes the request's token if some candidate accepts it, as that route's `auth` would. The
 * Gather then keeps the token from its other calls. */
void placeholder_admit(const struct router *router, struct request *request);

/* Like destination_open, for a destination whose route is a placeholder. */
struct call *placeholder_open(const struct destination *destination, struct request *request,
                              struct caller *caller);
