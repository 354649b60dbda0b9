#include "rpc/reflection/survey.h"

#include <stdlib.h>

enum { MOST_LEARNERS = 3, PATIENCE_MS = 100 };

struct survey {
    struct upstream *upstream;
    const struct proto_pool *fallback;
    learner_done_fn *on_done;
    void *argument;

    struct asking {
        struct survey *survey;
        struct learner *learner; /* NULL once it is done. */
    } askings[MOST_LEARNERS];
    size_t started, outstanding;
    struct timer patience;

    struct schema *schema;
    struct status failure; /* The first. */
};

static void on_learned(void *argument, struct schema *schema, struct status failure) {
    struct asking *asking = argument;
    struct survey *survey = asking->survey;
    asking->learner = NULL;
    if (survey->failure.code == RPC_OK)
        survey->failure = status_take(&failure);
    status_fini(&failure);
    if (schema && !survey->schema) {
        survey->schema = schema;
        survey_cancel(survey);
    } else {
        schema_release(schema);
    }
    if (--survey->outstanding)
        return;
    timer_stop(&survey->patience);
    if (survey->schema)
        status_fini(&survey->failure);
    survey->on_done(survey->argument, survey->schema, survey->failure);
    free(survey);
}

/* The balancer sends it to another endpoint: the next in turn, or one that is less busy. */
static void ask_another(struct timer *timer) {
    struct survey *survey = CONTAINER_OF(timer, struct survey, patience);
    struct upstream *upstream = survey->upstream;
    struct asking *asking = &survey->askings[survey->started++];
    *asking =
        (struct asking){survey, learner_start(upstream, survey->fallback, on_learned, asking)};
    survey->outstanding += asking->learner != NULL;
    if (asking->learner && survey->started < size_min(MOST_LEARNERS, upstream->lineup->count))
        timer_start(timer, upstream->loop, loop_after(upstream->loop, PATIENCE_MS * MILLISECOND));
}

struct survey *survey_start(struct upstream *upstream, const struct proto_pool *fallback,
                            learner_done_fn *on_done, void *argument) {
    struct survey *survey = malloc(sizeof *survey);
    if (!survey)
        return NULL;
    *survey =
        (struct survey){upstream, fallback, on_done, argument, .patience.on_due = ask_another};
    ask_another(&survey->patience);
    if (survey->outstanding)
        return survey;
    free(survey);
    return NULL;
}

void survey_cancel(struct survey *survey) {
    timer_stop(&survey->patience);
    for (size_t i = 0; i < survey->started; i++)
        if (survey->askings[i].learner)
            learner_cancel(survey->askings[i].learner);
}
