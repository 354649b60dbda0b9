#include "rpc/reflection/race.h"

#include <stdlib.h>

enum { MOST_LEARNERS = 3, PATIENCE_MS = 100 };

struct learner_race {
    struct upstream *upstream;
    const struct proto_pool *fallback;
    learner_done_fn *on_done;
    void *argument;

    struct asking {
        struct learner_race *race;
        struct learner *learner; /* NULL once it is done. */
    } askings[MOST_LEARNERS];
    size_t started, outstanding;
    struct timer patience;

    struct schema *schema;
    struct status failure; /* The first. */
};

static void on_learned(void *argument, struct schema *schema, struct status failure) {
    struct asking *asking = argument;
    struct learner_race *race = asking->race;
    asking->learner = NULL;
    if (race->failure.code == RPC_OK)
        race->failure = status_take(&failure);
    status_fini(&failure);
    if (schema && !race->schema) {
        race->schema = schema;
        learner_race_cancel(race);
    } else {
        schema_release(schema);
    }
    if (--race->outstanding)
        return;
    timer_stop(&race->patience);
    if (race->schema)
        status_fini(&race->failure);
    race->on_done(race->argument, race->schema, race->failure);
    free(race);
}

/* The balancer sends it to another endpoint: the next in turn, or one that is less busy. */
static void ask_another(struct timer *timer) {
    struct learner_race *race = CONTAINER_OF(timer, struct learner_race, patience);
    struct upstream *upstream = race->upstream;
    struct asking *asking = &race->askings[race->started++];
    *asking = (struct asking){race, learner_start(upstream, race->fallback, on_learned, asking)};
    race->outstanding += asking->learner != NULL;
    if (asking->learner && race->started < size_min(MOST_LEARNERS, upstream->lineup->count))
        timer_start_in(timer, upstream->loop, PATIENCE_MS * MILLISECOND);
}

struct learner_race *learner_race_start(struct upstream *upstream,
                                        const struct proto_pool *fallback, learner_done_fn *on_done,
                                        void *argument) {
    struct learner_race *race = malloc(sizeof *race);
    if (!race)
        return NULL;
    *race = (struct learner_race){upstream, fallback, on_done, argument,
                                  .patience.on_due = ask_another};
    ask_another(&race->patience);
    if (race->outstanding)
        return race;
    free(race);
    return NULL;
}

void learner_race_cancel(struct learner_race *race) {
    timer_stop(&race->patience);
    for (size_t i = 0; i < race->started; i++)
        if (race->askings[i].learner)
            learner_cancel(race->askings[i].learner);
}
