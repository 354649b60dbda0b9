#include "gateway/routing/route_table.h"
#include "test/support/unit.h"

enum { MAX_ROUTES = 24, PATH_SIZE = 7 };

/* Each authority, and whether it is the host "api" of a route. */
static const struct {
    const char *text;
    bool is_api;
} authorities[] = {{"api", true}, {"API:443", true}, {"api2", false}, {"ap", false}, {"", false}};

static struct header_config conditions[] = {{.item.name = "x-tier", .value = "gold"},
                                            {.item.name = "x-zone", .value = "west"}};

/* From few letters, so that paths often share prefixes. */
static void random_path(char path[PATH_SIZE], uint32_t longest, uint64_t *random) {
    size_t length = 1 + unit_random(random, longest);
    path[0] = '/';
    for (size_t i = 1; i < length; i++)
        path[i] = "ab/."[unit_random(random, 4)];
    path[length] = '\0';
}

/* Tries every route. The request meets the first `met` of the conditions. */
static const struct route_config *find_naively(const struct route_config *routes, size_t count,
                                               const char *path, bool is_api, size_t met) {
    const struct route_config *best = NULL;
    size_t best_score = 0;
    for (const struct route_config *route = routes; route < routes + count; route++) {
        size_t length = strlen(route->match);
        bool is_prefix = route->match[length - 1] == '/' || route->match[length - 1] == '.';
        size_t score = 10 * length + route->headers.count + (route->host != NULL);
        if (strncmp(route->match, path, length + !is_prefix) == 0 && route->headers.count <= met &&
            (!route->host || is_api) && score > best_score) {
            best = route;
            best_score = score;
        }
    }
    return best;
}

/* Returns whether a route was found. */
static bool try_random_request(const struct route_table *table, const struct route_config *routes,
                               uint64_t *random) {
    char path[PATH_SIZE];
    random_path(path, PATH_SIZE - 1, random);
    size_t host = unit_random(random, LENGTH(authorities)), met = unit_random(random, 3);
    struct request request = {.path = text_of(path), .host = text_of(authorities[host].text)};
    for (size_t i = 0; i < LENGTH(conditions); i++) {
        struct text name = text_of(conditions[i].item.name);
        headers_add(&request.headers, name, TEXT("golden"));
        if (i < met)
            headers_add(&request.headers, name, text_of(conditions[i].value));
    }
    const struct route_config *found = route_table_find(table, &request);
    headers_fini(&request.headers);
    assert_ptr_equal(found,
                     find_naively(routes, table->count, path, authorities[host].is_api, met));
    return found != NULL;
}

static void table_agrees_with_trying_every_route(void **state) {
    size_t hits = 0;
    for (uint64_t seed = 0; seed < 200; seed++) {
        uint64_t random = seed;
        struct route_config routes[MAX_ROUTES];
        char matches[MAX_ROUTES][PATH_SIZE];
        size_t count = 1 + seed % MAX_ROUTES;
        for (size_t i = 0; i < count; i++) {
            random_path(matches[i], 4, &random);
            routes[i] = (struct route_config){.match = matches[i], .headers.at = conditions};
            routes[i].headers.count = unit_random(&random, 3);
            routes[i].host = unit_random(&random, 2) ? "api" : NULL;
        }
        struct route_table table;
        assert_true(route_table_init(&table, routes, count));
        for (size_t i = 0; i < 100; i++)
            hits += try_random_request(&table, routes, &random);
        route_table_fini(&table);
    }
    assert_in_range(hits, 2000, 18000); /* Both outcomes are well covered. */
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(table_agrees_with_trying_every_route),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
