/* Turns a URL into the parameters of rpc/protobuf/json/parameters.h. Both functions append to
 * `parameters`, and any thread may call them. A malformed escape is INVALID_ARGUMENT. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/codecs/rest/template.h"

/* `path` must match `template`. */
MUST_USE struct status url_read_path(const struct path_template *template, struct text path,
                                     struct string *parameters);
/* `query` is without its question mark. */
MUST_USE struct status url_read_query(struct text query, struct string *parameters);
