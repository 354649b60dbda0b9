/* The `devices` section. */
#include "gateway/config/sections/sections.h"

static void link_device(struct loader *loader, void *item) {
    struct device_config *device = item;
    device->settings.name = device->item.name;
}

static const struct option device_options[] = {
    {"slots", offsetof(struct device_config, settings.slots), parse_count, "1", .min = 1,
     .max = 1000000, .help = "Calls that run at once, over all upstreams and reactors."},
    QUEUE_OPTIONS(offsetof(struct device_config, settings)),
    {"memory", offsetof(struct device_config, memory), parse_size, .min = KIB, .max = 65536 * GIB,
     .help = "A local device's budget for objects, if not half of its memory."},
};
const struct section device_section = {"a device", "gpu0: {slots: 1}",
                                       OPTIONS(struct device_config, device_options),
                                       .link = link_device};
