/* The types of scalar that an option can have, and the type of field that each one fills. */
#pragma once

#include "gateway/config/loader.h"

#define WEEK (SECOND * 3600 * 24 * 7)

extern const struct value_type text_type, path_type, header_name_type; /* const char * */
extern const struct value_type boolean_type;                           /* bool */
extern const struct value_type keyword_type;                           /* An enum. */
extern const struct value_type count_type, workers_type, size_type;    /* size_t */
extern const struct value_type decimal_type;                           /* double */
extern const struct value_type duration_type;                          /* int64_t nanoseconds */
extern const struct value_type address_type;                           /* config_address */
extern const struct value_type log_target_type;                        /* const char *, or NULL */

/* With these, `off` or `any` gives a field of zero. */
extern const struct value_type count_or_off_type, count_or_any_type, duration_or_off_type,
    address_or_off_type;

/* Expands ${NAME} and ${NAME:-default} into the arena. Returns NULL after reporting an error. */
const char *expand_variables(struct loader *loader, const char *text, unsigned line);

/* Adds what follows the type's description for this option, as in " from 1 to 10, or off". */
void describe_range(const struct option *option, struct string *out);
