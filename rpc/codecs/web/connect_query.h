/* The query of a Connect GET, which holds the request's message. */
#pragma once

#include "rpc/base/string.h"
#include "rpc/call/status.h"

/* The parameters as they are written, each absent if the query lacks it. They borrow the target. */
struct connect_query {
    struct text version, encoding, compression, base64, message;
};

/* `target` is a path and its query. Of a repeated parameter, the first counts. */
struct connect_query connect_query_parse(struct text target);

/* Appends the message, which is still compressed if the query says so. */
MUST_USE struct status connect_query_message(const struct connect_query *query, struct string *out);
