#include "gateway/filters/filter.h"

extern const struct filter_ops cors_filter, auth_filter;

const struct filter_ops *const filter_table[] = {&cors_filter, &auth_filter, NULL};
