#include "gateway/routes.h"

#include <stdlib.h>

static size_t count_conditions(const struct route_config *route) {
    return route->headers.count + (route->host != NULL);
}

static int compare_routes(const void *left, const void *right) {
    const struct route_config *a = *(const struct route_config *const *)left;
    const struct route_config *b = *(const struct route_config *const *)right;
    int order = strcmp(a->match, b->match);
    if (order == 0 && count_conditions(a) != count_conditions(b))
        return count_conditions(a) > count_conditions(b) ? -1 : 1;
    return order ? order : (a > b) - (a < b);
}

bool route_table_init(struct route_table *table, const struct route_config *routes, size_t count) {
    *table = (struct route_table){.routes = calloc(count, sizeof(void *)), .count = count};
    if (!table->routes)
        return false;
    for (size_t i = 0; i < count; i++) {
        table->routes[i] = &routes[i];
        table->has_auth |= routes[i].auth.item.line != 0;
        table->longest_match = size_max(table->longest_match, strlen(routes[i].match));
    }
    qsort(table->routes, count, sizeof(void *), compare_routes);
    return true;
}

void route_table_fini(struct route_table *table) {
    free(table->routes);
}

static bool is_host(const char *wanted, struct text host) {
    struct text name = text_of(wanted);
    /* What follows the name can only be a port, if the route gave none. */
    if (host.length > name.length && host.data[name.length] == ':')
        host.length = name.length;
    return text_equals_ignoring_case(host, name);
}

static bool has_header(const struct headers *headers, const struct header_config *wanted) {
    struct text name = text_of(wanted->item.name), value = text_of(wanted->value);
    for (size_t i = 0; i < headers->count; i++)
        if (text_equals(headers->fields[i].name, name) &&
            text_equals(headers->fields[i].value, value))
            return true;
    return false;
}

static bool meets_conditions(const struct route_config *route, const struct request *request) {
    for (size_t i = 0; i < route->headers.count; i++)
        if (!has_header(&request->headers, &route->headers.at[i]))
            return false;
    return !route->host || is_host(route->host, request->host);
}

/* As strcmp would order them. A path has no NUL in it. */
static int compare_match(const char *match, struct text key) {
    int order = strncmp(match, key.data, key.length);
    return order ? order : match[key.length] != '\0';
}

static const struct route_config *find_exactly(const struct route_table *table, struct text key,
                                               const struct request *request) {
    size_t low = 0;
    for (size_t high = table->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_match(table->routes[middle]->match, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < table->count && compare_match(table->routes[low]->match, key) == 0; low++)
        if (meets_conditions(table->routes[low], request))
            return table->routes[low];
    return NULL;
}

/* Only the whole path, and its prefixes that end in / or a dot, can be a match. */
const struct route_config *route_table_find(const struct route_table *table,
                                            const struct request *request) {
    struct text path = request->path;
    for (size_t length = size_min(path.length, table->longest_match); length; length--) {
        if (length < path.length && path.data[length - 1] != '/' && path.data[length - 1] != '.')
            continue;
        const struct route_config *route =
            find_exactly(table, (struct text){path.data, length}, request);
        if (route)
            return route;
    }
    return NULL;
}
