/* Each upstream's schema. The control thread learns one by reflection when a reactor first needs
 * it, and again once it may be out of date; reactors take references to the latest. */
#pragma once

#include "gateway/config/config.h"

struct catalog;

/* On the control thread. Borrows `config`, and has its upstreams report lost connections. NULL when
 * memory runs out. */
struct catalog *catalog_new(struct loop *loop, struct config *config);
/* The resolver has news. */
void catalog_on_resolved(struct catalog *catalog);
/* Stops learning. Let this loop turn, and then the reactors', before catalog_free. */
void catalog_close(struct catalog *catalog);
void catalog_free(struct catalog *catalog);

/* One reactor's wait for a schema. Its owner embeds it, zeroed but for `on_found`. */
struct lookup {
    void (*on_found)(struct lookup *lookup); /* From the loop. */
    struct schema *schema;                   /* The result, which may be an old one; or NULL. */
    struct status failure;                   /* Why there is none. */

    /* The rest is private. */
    struct inquiry *inquiry;
    struct timer patience;
};

/* `upstream` is an index, or LOCAL_UPSTREAM. A schema that lacks the method at `path` is suspected
 * of being out of date, unless `path` is absent. After `patience_ns`, which may be NEVER, it gives
 * up; with an old schema to fall back on, well before `deadline_ns` too. True if the result is
 * there at once, and then on_found does not fire. */
bool lookup_start(struct lookup *lookup, struct catalog *catalog, struct loop *loop,
                  size_t upstream, struct text path, int64_t patience_ns, int64_t deadline_ns);

/* Stops waiting; on_found does not fire. */
void lookup_cancel(struct lookup *lookup);
/* Also lets go of the result. The lookup can then be started again. */
void lookup_fini(struct lookup *lookup);
