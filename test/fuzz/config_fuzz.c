/* Fuzzes the loading of a configuration file. Nothing is served. */
#include "gateway/config/config.h"
#include "test/fuzz/offline.h"
#include "test/fuzz/support/fuzz.h"

#include <stdlib.h>

#define PATH "gateway.conf"

void fuzz_set_up(void) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread reads the environment.
    CHECK(clearenv() == 0 && setenv("PORT", "8080", 1) == 0 && setenv("EMPTY", "", 1) == 0);
    fuzz_set_files();
}

/* Each error is one line that starts with the file and the line number. */
static void check_errors(struct text errors) {
    CHECK(errors.length && errors.data[errors.length - 1] == '\n');
    while (errors.length) {
        struct text line = text_split(&errors, '\n');
        uint64_t number;
        CHECK(text_equals(text_split(&line, ':'), TEXT(PATH)));
        CHECK(text_to_number(text_split(&line, ':'), UINT32_MAX, &number) && number > 0);
        CHECK(line.length > 10);
        for (size_t i = 0; i < line.length; i++)
            CHECK((uint8_t)line.data[i] >= ' ');
    }
}

/* Checks the invariants that the rest of the gateway relies on. */
static void check_config(const struct config *config) {
    CHECK(config->workers && config->listeners.count && config->routes.count);
    CHECK(config->limits.message_size && config->limits.streams && config->drain_timeout_ns >= 0);
    for (size_t i = 0; i < config->devices.count; i++)
        CHECK(config->devices.at[i].settings.slots > 0);
    for (size_t i = 0; i < config->upstreams.count; i++) {
        const struct upstream_config *upstream = &config->upstreams.at[i];
        CHECK(upstream->item.name && upstream->endpoints.count);
        CHECK(!upstream->descriptors == !upstream->schema);
        for (size_t j = 0; j < upstream->endpoints.count; j++) {
            const struct endpoint_config *endpoint = &upstream->endpoints.at[j];
            CHECK(endpoint->address.text && !endpoint->device_name == !endpoint->device);
        }
    }
    for (size_t i = 0; i < config->routes.count; i++) {
        const struct route_config *route = &config->routes.at[i];
        CHECK(route->match[0] == '/' && route->timeout_ns >= 0);
        CHECK(route->upstream == LOCAL_UPSTREAM || route->upstream < config->upstreams.count);
        CHECK(!route->auth.tokens_file == !route->auth.tokens.count);
    }
}

void fuzz_one(struct text input) {
    offline_set_file(PATH, input);
    struct string errors = {0};
    struct config *config = config_from_file(PATH, &errors);
    if (config) {
        for (struct text rest = string_text(&errors); rest.length;) {
            struct text line = text_split(&rest, '\n');
            CHECK(memmem(line.data, line.length, ": warning: ", strlen(": warning: ")));
        }
        check_config(config);
    } else {
        check_errors(string_text(&errors));
    }
    config_free(config);
    string_fini(&errors);
}
