/* A route's `request_headers`. It runs last, so the other filters see the caller's headers. */
#include "gateway/filters/filter.h"

static bool is_used_by(const struct route_config *route) {
    return config_is_set(&route->request_headers.item);
}

static struct status on_request(const struct filter *filter, size_t reactor,
                                struct request *request) {
    const struct header_edits *edits = &filter->route->request_headers.edits;
    request_withhold_headers(request, &edits->removed);
    for (size_t i = 0; i < edits->added.count; i++)
        if (!request_add_header(request, edits->added.fields[i].name, edits->added.fields[i].value))
            return status_no_memory();
    return (struct status){0};
}

const struct filter_ops request_headers_filter = {.is_used_by = is_used_by,
                                                  .on_request = on_request};
