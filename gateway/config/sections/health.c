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
    {"interval", offsetof(struct health_check_config, settings.interval_ns), &duration_or_off_type,
     "2s", .min = 10 * MILLISECOND, .max = WEEK, .help = "The time from one check to the next."},
    {"timeout", offsetof(struct health_check_config, settings.timeout_ns), &duration_type,
     .help = "How long to wait for the answer. The default is 1.5 times `interval`."},
    {"service", offsetof(struct health_check_config, settings.service), &text_type,
     .help = "For gRPC, the service to ask about. The default is the whole server."},
    {"path", offsetof(struct health_check_config, settings.path), &text_type,
     .help = "For HTTP, the path to GET. Without it, any status below 500 from `/` passes."},
};
const struct section health_check_section = {
    "health_check", "health_check: {interval: 2s}",
    OPTIONS(struct health_check_config, health_check_options), .has_shorthand = true,
    .check = check_health_check};

static const struct option eject_options[] = {
    {"failures", offsetof(struct eject_config, settings.failures), &count_or_off_type, "5",
     .min = 1, .max = 1000000,
     .help = "How many calls in a row must fail before the endpoint is ejected."},
    {"time", offsetof(struct eject_config, settings.time_ns), &duration_type, "4s",
     .help = "How long the first ejection lasts. Repeated ejections last longer."},
};
const struct section eject_section = {"eject", "eject: {failures: 5}",
                                      OPTIONS(struct eject_config, eject_options),
                                      .has_shorthand = true};

static const struct option keepalive_options[] = {
    {"interval", offsetof(struct keepalive_config, settings.interval_ns), &duration_or_off_type,
     "10s",
     .help = "How long a connection with calls may be silent before it is pinged. For `http1`, "
             "`off` means a new connection for each call."},
    {"timeout", offsetof(struct keepalive_config, settings.timeout_ns), &duration_type, "5m",
     .help = "How long to wait for the ping's answer before closing the connection and failing its "
             "calls. New calls avoid the endpoint much sooner."},
};
const struct section keepalive_section = {"keepalive", "keepalive: {interval: 10s, timeout: 5m}",
                                          OPTIONS(struct keepalive_config, keepalive_options),
                                          .has_shorthand = true};
