/* The distinct descriptor sets of an upstream's endpoints, which differ during a rollout, and the
 * schema that combines them. A zeroed struct is empty. It belongs to one thread. */
#pragma once

#include "gateway/schemas/reflection_client.h"
#include "rpc/protobuf/schema.h"

struct versions {
    struct list list; /* The largest first. */
    bool has_changed; /* Since the last versions_join. */
    size_t size;      /* Private. */
};

struct version;

/* Replaces the reference in `*version`, which may be NULL, with a reference to the version in
 * `result`. May take the contents of `result`. After a failure, `*version` is NULL. */
MUST_USE struct status versions_replace(struct versions *versions, struct version **version,
                                        struct reflection_result *result);

/* Releases the reference in `*version`, if there is one. */
void versions_release(struct versions *versions, struct version **version);

/* Returns the union of all versions. Where they conflict the largest wins, since a new version
 * usually adds to the old. `builtin` supplies imports that no version has. Sets `link_error` to the
 * first error in the descriptors, or to OK. Returns NULL when memory runs out. */
struct schema *versions_join(struct versions *versions, struct schema *builtin,
                             struct status *link_error);
