/* Finds a request's method in the types of any of several upstreams, which are asked in turn. One
 * whose types are known goes first, so that another's outage delays no call. A lookup belongs to
 * one loop. */
#pragma once

#include "gateway/routing/snapshot.h"
#include "rpc/codecs/codec.h"

enum { METHOD_LOOKUP_UPSTREAMS = 8 };

/* The owner embeds it, sets the first five fields, and zeroes the rest. */
struct method_lookup {
    const struct snapshot *snapshot;
    struct loop *loop;
    const struct request *request;
    const struct codec *codec;
    /* Fires once for each start, maybe from inside it. Both results are NULL if no upstream has the
     * method. `schema` owns `method`, and is borrowed until this returns. */
    void (*on_done)(struct method_lookup *lookup, struct schema *schema,
                    const struct proto_method *method);
    struct status outage; /* Why some upstream could not be asked, if one could not. */

    /* The rest is private. */
    size_t upstreams[METHOD_LOOKUP_UPSTREAMS], count, next;
    bool has_known_types;
    struct schema_lookup current;
};

/* `upstream` is an index, or LOCAL_UPSTREAM. */
void method_lookup_add(struct method_lookup *lookup, size_t upstream);
void method_lookup_start(struct method_lookup *lookup);
/* Stops waiting, so that on_done does not fire, and releases what the lookup holds. */
void method_lookup_fini(struct method_lookup *lookup);
