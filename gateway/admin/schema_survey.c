#include "gateway/admin/schema_survey.h"

#include <stdlib.h>

enum { TIMEOUT_S = 3 };

struct survey_lookup {
    struct schema_lookup lookup;
    struct schema_survey *survey;
};

static void count_down(struct schema_survey *survey) {
    if (--survey->pending == 0)
        loop_defer(survey->loop, survey->on_done);
}

static void on_found(struct schema_lookup *lookup) {
    struct survey_lookup *self = CONTAINER_OF(lookup, struct survey_lookup, lookup);
    self->survey->schemas[self - self->survey->lookups] = lookup->schema;
    count_down(self->survey);
}

bool schema_survey_start(struct schema_survey *survey, struct snapshot *snapshot, struct loop *loop,
                         struct task *on_done) {
    const struct config *config = snapshot->config;
    *survey = (struct schema_survey){
        .snapshot = snapshot_retain(snapshot),
        .schemas = calloc(config->upstreams.count + 1, sizeof(void *)),
        .loop = loop,
        .on_done = on_done,
        .lookups = calloc(config->upstreams.count + 1, sizeof(struct survey_lookup)),
        .pending = 1};
    if (!survey->schemas || !survey->lookups)
        return false;
    for (size_t i = 0; i < config->routes.count; i++) {
        size_t upstream = config->routes.at[i].upstream;
        if (upstream == LOCAL_UPSTREAM || survey->lookups[upstream].survey ||
            config->upstreams.at[upstream].connections.protocol != PROTOCOL_GRPC)
            continue;
        struct survey_lookup *added = &survey->lookups[upstream];
        *added = (struct survey_lookup){{.on_found = on_found}, survey};
        survey->pending++;
        if (schema_lookup_start(&added->lookup, snapshot->schemas, loop, upstream, (struct text){0},
                                TIMEOUT_S * SECOND, NEVER))
            on_found(&added->lookup);
    }
    count_down(survey);
    return true;
}

void schema_survey_fini(struct schema_survey *survey) {
    for (size_t i = 0; survey->lookups && i < survey->snapshot->config->upstreams.count; i++)
        schema_lookup_fini(&survey->lookups[i].lookup);
    free(survey->lookups);
    free(survey->schemas);
    snapshot_release(survey->snapshot);
    *survey = (struct schema_survey){0};
}
