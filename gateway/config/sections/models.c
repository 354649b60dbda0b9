/* The `engine.models` section. */
#include "gateway/config/sections/sections.h"
#include "gateway/config/spelling.h"

#include <stdio.h>

static void check_batch_name(struct loader *loader, const struct batch_config *batch,
                             const struct model_listing *listing) {
    struct spelling spelling = {.word = batch->item.name};
    for (size_t i = 0; i < listing->count; i++) {
        if (strcmp(listing->entries[i].name, batch->item.name) == 0)
            return;
        if (i == 0 || strcmp(listing->entries[i].name, listing->entries[i - 1].name) != 0)
            spelling_offer(&spelling, listing->entries[i].name);
    }
    loader_error(loader, batch->item.line,
                 "batch names \"%.100s\", which is not a model in the folder; %s", batch->item.name,
                 listing->count ? spelling_advice(&spelling) : "it has none");
}

/* A model with a problem fails only itself, so it is no error. */
static void check_models(struct loader *loader, void *item) {
    const struct models_config *models = item;
    unsigned line = config_line(item, &models->path);
    struct model_listing listing = {0};
    struct status status = model_runtime_open();
    if (status.code != RPC_OK)
        loader_error(loader, line, "models cannot be served: %s", status_message(&status).data);
    else if ((status = model_listing_read(&listing, models->path, (struct text){0})).code != RPC_OK)
        loader_error(loader, line, "the folder of models \"%s\" cannot be used: %s", models->path,
                     status_message(&status).data);
    else if (listing.count == 0)
        loader_warn(loader, line, "the folder \"%s\" has no NAME.onnx or NAME/VERSION/model.onnx",
                    models->path);
    for (size_t i = 0; i < models->batches.count && status.code == RPC_OK; i++)
        check_batch_name(loader, &models->batches.at[i], &listing);
    for (size_t i = 0; i < listing.count; i++)
        if (listing.entries[i].problem)
            loader_warn(loader, line, "model \"%s\" is unavailable: %s", listing.entries[i].name,
                        listing.entries[i].problem);
    status_fini(&status);
    model_listing_fini(&listing);
}

static bool is_local(const struct route_config *route) {
    return route && route->upstream_name && strcmp(route->upstream_name, "local") == 0;
}

/* The protocol has a gRPC and an HTTP form. If `auth` guards one of them by name, a broader route
 * must not serve the other without it. */
static void check_other_form(struct loader *loader, const char *guarded, const char *other) {
    const struct config *config = loader->config;
    const struct route_config *guard = NULL, *broad = NULL;
    for (const struct route_config *route = config->routes.at;
         route < config->routes.at + config->routes.count; route++) {
        if (!route->match || !route->upstream_name)
            return;
        bool is_root = strcmp(route->match, "/") == 0;
        if (!is_root && route_covers(route, text_of(other)))
            return;
        if (is_local(route) && route_has_auth(route) && !is_root &&
            (route_covers(route, text_of(guarded)) ||
             text_starts_with(text_of(route->match), text_of(guarded))))
            guard = route;
        else if (is_local(route) && is_root && !route_has_auth(route))
            broad = route;
    }
    if (guard && broad)
        loader_error(
            loader, config_line(&guard->item, &guard->match),
            "the auth of \"%.120s\" could be avoided, because the route on line %u serves the "
            "same models under %s; add a route for that",
            guard->match, broad->item.line, other);
}

/* The route with the longest match for `path`, among those that may get the guard's callers. */
static const struct route_config *find_route(const struct config *config, struct text path,
                                             const struct route_config *guard) {
    const struct route_config *best = NULL;
    for (const struct route_config *route = config->routes.at;
         route < config->routes.at + config->routes.count; route++)
        if (route->match && route_covers(route, path) &&
            (!route->host || !guard->host || strcmp(route->host, guard->host) == 0) &&
            (!best || strlen(route->match) > strlen(best->match)))
            best = route;
    return best;
}

/* `auth` on /v2/models/NAME/infer does not cover /v2/models/NAME/versions/1/infer. */
static void check_versioned_path(struct loader *loader, const struct route_config *guard) {
    const struct text models = TEXT(INFERENCE_HTTP_ROOT "/models/");
    if (!guard->match || !is_local(guard) || !route_has_auth(guard) ||
        !text_starts_with(text_of(guard->match), models))
        return;
    struct text action = text_after(text_of(guard->match), models.length);
    struct text name = text_split(&action, '/');
    if (!action.length || text_starts_with(action, TEXT("versions/")))
        return;
    char path[512];
    snprintf(path, sizeof path, "%s%.*s/versions/1/%.*s", models.data, TEXT_ARGS(name),
             TEXT_ARGS(action));
    const struct route_config *open = find_route(loader->config, text_of(path), guard);
    if (is_local(open) && !route_has_auth(open))
        loader_error(loader, config_line(&guard->item, &guard->match),
                     "the auth of \"%.120s\" could be avoided, because the route on line %u serves "
                     "%.120s; end the match at \"%s%.*s/\"",
                     guard->match, open->item.line, path, models.data, TEXT_ARGS(name));
}

static void link_models(struct loader *loader, void *item) {
    const struct models_config *models = item;
    if (!config_is_set(&models->item))
        return;
    struct model_batch_setting *batches =
        loader_allocate(loader, models->batches.count, sizeof *batches);
    for (size_t i = 0; i < models->batches.count; i++)
        batches[i] = (struct model_batch_setting){models->batches.at[i].item.name,
                                                  models->batches.at[i].rows};
    loader->config->engine.settings.models =
        (struct model_settings){models->path, batches, models->batches.count};
    check_other_form(loader, INFERENCE_PREFIX, INFERENCE_HTTP_ROOT "/");
    check_other_form(loader, INFERENCE_HTTP_ROOT "/", INFERENCE_PREFIX);
    for (size_t i = 0; i < loader->config->routes.count; i++)
        check_versioned_path(loader, &loader->config->routes.at[i]);
}

static const struct option batch_options[] = {
    {"rows", offsetof(struct batch_config, rows), &count_type, .is_required = true, .min = 1,
     .max = 1000000,
     .help = "The most rows in a batch. It overrides `max_batch_size`, and 1 turns batching off."},
};
static const struct section batch_section = {"a model's batch", "embedder: 32",
                                             OPTIONS(struct batch_config, batch_options),
                                             .has_shorthand = true};

static const struct option models_options[] = {
    {"path", offsetof(struct models_config, path), &path_type, .is_required = true,
     .help = "A folder with `NAME.onnx` files, or `NAME/VERSION/model.onnx` and an optional "
             "`NAME/config.pbtxt`."},
    {"batch", offsetof(struct models_config, batches), .section = &batch_section,
     .shape = SHAPE_MAP,
     .help = "The models whose queued calls may be joined along the first dimension. Name only "
             "models whose rows are independent."},
};
const struct section models_section = {"models",
                                       "models: {path: models}",
                                       OPTIONS(struct models_config, models_options),
                                       .has_shorthand = true,
                                       .check = check_models,
                                       .link = link_models};
