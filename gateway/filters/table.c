#include "gateway/filters/filter.h"

extern const struct filter_ops cors_filter, auth_filter, jwt_filter, reply_headers_filter,
    rate_limit_filter, request_headers_filter;

const struct filter_ops *const filter_table[] = {
    &cors_filter,       &reply_headers_filter,   &auth_filter, &jwt_filter,
    &rate_limit_filter, &request_headers_filter, NULL};
