/* Which request bodies are read as JSON. */
#pragma once

#include "rpc/call/request.h"

/* `value` is that of Content-Type, and may be absent. */
bool json_is_content_type(struct text value);

/* Refuses a body that has a Content-Encoding. */
MUST_USE struct status json_check_coding(const struct request *request);
