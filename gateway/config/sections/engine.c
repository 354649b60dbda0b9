/* The `engine` section, and the engine's settings, which also come from `devices`. */
#include "gateway/config/sections/sections.h"

static void check_object(struct loader *loader, void *item) {
    struct object_config *object = item;
    struct status status = object_check_name(text_of(object->item.name));
    if (status.code != RPC_OK) {
        loader_error(loader, object->item.line, "%s; choose another", status_message(&status).data);
    } else if ((status = npy_open(object->path, &object->file)).code != RPC_OK) {
        loader_error(loader, config_line(item, &object->path), "file \"%s\" cannot be used: %s",
                     object->path, status_message(&status).data);
    }
    status_fini(&status);
}

static void release_object(void *item) {
    struct object_config *object = item;
    npy_close(object->file);
}

static const struct option object_options[] = {
    {"file", offsetof(struct object_config, path), &path_type, .is_required = true,
     .help = "A `.npy` file of float16, float32 or float64. Its header is checked at once, and its "
             "values are read on first use."},
    {"first_id", offsetof(struct object_config, first_id), &count_type, "0", .max = INT64_MAX,
     .help = "The id that a search reports for the object's first row."},
};
static const struct section object_section = {"an object",
                                              "vectors: {file: shard0.npy}",
                                              OPTIONS(struct object_config, object_options),
                                              .has_shorthand = true,
                                              .check = check_object,
                                              .release = release_object};

static void list_tunings(struct loader *loader, struct engine_settings *settings) {
    const struct config *config = loader->config;
    struct device_tuning *tunings = loader_allocate(loader, config->devices.count, sizeof *tunings);
    settings->tunings = tunings;
    for (size_t i = 0; i < config->devices.count; i++) {
        const struct device_config *device = &config->devices.at[i];
        const struct config_item *item = &device->item;
        if (!engine_is_device_name(text_of(item->name)))
            continue;
        tunings[settings->tuning_count++] = (struct device_tuning){
            .name = item->name,
            .slots = config_line(item, &device->settings.slots) ? device->settings.slots : 0,
            .memory = device->memory,
            .queue_limit = device->settings.queue_limit};
    }
}

static void link_peers(struct loader *loader, struct engine_config *engine) {
    const struct upstream_config *peers =
        loader_resolve_name(loader, &loader->config->upstreams, &engine->item, &engine->peers_name);
    if (!peers)
        return;
    engine->peers = (size_t)(peers - loader->config->upstreams.at);
    if (peers->connections.protocol != PROTOCOL_GRPC)
        loader_error(loader, config_line(&engine->item, &engine->peers_name),
                     "peers must be gateways; give upstream \"%s\" `protocol: grpc`",
                     engine->peers_name);
}

static void link_engine(struct loader *loader, void *item) {
    struct engine_config *engine = item;
    if (engine->peers_name)
        link_peers(loader, engine);
    list_tunings(loader, &engine->settings);
    struct object_file *files = loader_allocate(loader, engine->objects.count, sizeof *files);
    for (size_t i = 0; i < engine->objects.count; i++) {
        const struct object_config *entry = &engine->objects.at[i];
        files[i] = (struct object_file){entry->item.name, entry->file, (int64_t)entry->first_id};
    }
    engine->settings.files = files;
    engine->settings.file_count = engine->objects.count;
}

static const struct option engine_options[] = {
    {"objects", offsetof(struct engine_config, objects), .section = &object_section,
     .shape = SHAPE_MAP, .help = "Named tensors that the engine loads from files."},
    {"models", offsetof(struct engine_config, models), .section = &models_section,
     .help = "ONNX models, which `local` routes serve by the Open Inference Protocol."},
    {"peers", offsetof(struct engine_config, peers_name), &text_type,
     .help = "The upstream whose endpoints `Objects.Copy` may read from."},
};
const struct section engine_section = {"engine", "engine: {objects: {vectors: shard0.npy}}",
                                       OPTIONS(struct engine_config, engine_options),
                                       .link = link_engine};
