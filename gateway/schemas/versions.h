/* The different descriptor sets that an upstream's endpoints have, as they do in a rollout, and the
 * one schema that covers them all. A zeroed one is empty. It belongs to one thread. */
#pragma once

#include "gateway/schemas/reflection_client.h"
#include "rpc/base/list.h"
#include "rpc/protobuf/schema.h"

struct versions {
    struct list list; /* The largest first. */
    bool has_changed; /* Since the last versions_join. */
    size_t size;      /* Private. */
};

struct version;

/* Replaces the reference in `*version`, which may be NULL, with one to the version that `learned`
 * has. It may take from that. After a failure `*version` is NULL. */
MUST_USE struct status versions_replace(struct versions *versions, struct version **version,
                                        struct learned *learned);

/* Releases the reference in `*version`, if there is one. */
void versions_release(struct versions *versions, struct version **version);

/* A schema with all that any version has. Where they disagree the largest wins, since a new version
 * usually adds to the old. `builtin` supplies imports that no version has. `problem` becomes the
 * first thing that is wrong with the descriptors, or a success. NULL when memory runs out. */
struct schema *versions_join(struct versions *versions, struct schema *builtin,
                             struct status *problem);
