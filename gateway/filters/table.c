#include "gateway/filters/filter.h"

extern const struct filter_ops auth_filter;

const struct filter_ops *const filter_table[] = {&auth_filter, NULL};
