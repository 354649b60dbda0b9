/* How an upstream detects failing endpoints: `health_check`, `eject` and `keepalive`. */
#include "gateway/config/sections/sections.h"

static void check_health_check(struct loader *loader, void *item) {
    struct health_check_config *check = item;
    struct health_check_settings *settings = &check->settings;
    check->is_on = settings->interval_ns != 0;
    if (!settings->timeout_ns)
        settings->timeout_ns = settings->interval_ns / 2 * 3;
    const char *path = settings->path;
    while (path && *path > ' ' && *path <= '~' && *path != '#')
        path++;
    if (path && (*path || *settings->path != '/'))
        loader_error(loader, config_line(item, &settings->path),
                     "path cannot be \"%s\"; write one that starts with /, such as /healthz",
                     settings->path);
}

static const struct option health_check_options[] = {
    {"interval", offsetof(struct health_check_config, settings.interval_ns), parse_duration_or_off,
     "2s", .min = 10 * MILLISECOND, .max = WEEK, .help = "From one check to the next; or off."},
    {"timeout", offsetof(struct health_check_config, settings.timeout_ns), parse_duration,
     .min = MILLISECOND, .max = WEEK, .help = "For the answer, if not one and a half intervals."},
    {"service", offsetof(struct health_check_config, settings.service), parse_text,
     .help = "For gRPC: the service to ask about, if not the whole server."},
    {"path", offsetof(struct health_check_config, settings.path), parse_text,
     .help = "For HTTP: what to GET."},
};
const struct section health_check_section = {
    "health_check", "health_check: {interval: 2s}",
    OPTIONS(struct health_check_config, health_check_options), .has_shorthand = true,
    .check = check_health_check};

static const struct option eject_options[] = {
    {"failures", offsetof(struct eject_config, settings.failures), parse_count_or_off, "5",
     .min = 1, .max = 1000000, .help = "Failed calls in a row that eject an endpoint; or off."},
    {"time", offsetof(struct eject_config, settings.time_ns), parse_duration, "4s",
     .min = MILLISECOND, .max = WEEK, .help = "For how long, at first."},
};
const struct section eject_section = {"eject", "eject: {failures: 5}",
                                      OPTIONS(struct eject_config, eject_options),
                                      .has_shorthand = true};

static const struct option keepalive_options[] = {
    {"interval", offsetof(struct keepalive_config, settings.interval_ns), parse_duration_or_off,
     "10s", .min = MILLISECOND, .max = WEEK,
     .help = "The silence, with calls outstanding, after which to ping; or off."},
    {"timeout", offsetof(struct keepalive_config, settings.timeout_ns), parse_duration, "5m",
     .min = MILLISECOND, .max = WEEK,
     .help = "For the answer. Then its running calls are cut off."},
};
const struct section keepalive_section = {"keepalive", "keepalive: {interval: 10s, timeout: 5m}",
                                          OPTIONS(struct keepalive_config, keepalive_options),
                                          .has_shorthand = true};
