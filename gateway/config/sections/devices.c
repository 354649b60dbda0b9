/* The `devices` section. */
#include "gateway/config/sections/sections.h"

static void link_device(struct loader *loader, void *item) {
    struct device_config *device = item;
    device->settings.name = device->item.name;
    /* An endpoint that names the device clears this later. */
    device->is_only_local = engine_is_device_name(text_of(device->item.name));
    if (device->memory && !device->is_only_local)
        loader_error(loader, config_line(item, &device->memory),
                     "memory is only for a local device, such as \"cpu:0\"; remove it from \"%s\"",
                     device->item.name);
}

static const struct option device_options[] = {
    {"slots", offsetof(struct device_config, settings.slots), &count_type, "1", .min = 1,
     .max = 1000000,
     .help = "How many calls run at once, over all upstreams and reactors. For a local `cpu:N` "
             "device, the default is its usable CPUs."},
    QUEUE_OPTIONS(offsetof(struct device_config, settings)),
    {"memory", offsetof(struct device_config, memory), &size_type, .min = KIB, .max = 65536 * GIB,
     .help = "A local device's memory budget for objects. The default is half of its memory."},
};
const struct section device_section = {"a device", "gpu0: {slots: 1}",
                                       OPTIONS(struct device_config, device_options),
                                       .link = link_device};
