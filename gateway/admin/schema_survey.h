/* Looks up the schema of every gRPC upstream that has a route. It belongs to the control thread. */
#pragma once

#include "gateway/routing/snapshot.h"

/* The owner embeds it and zeroes it. */
struct schema_survey {
    struct snapshot *snapshot; /* A reference. */
    /* By upstream. A schema is NULL if it is not needed, or did not arrive within a few seconds. */
    struct schema **schemas;

    /* The rest is private. */
    struct loop *loop;
    struct task *on_done;
    struct survey_lookup *lookups;
    size_t pending;
};

/* Defers `on_done` once every lookup has ended. Returns false when memory runs out. */
MUST_USE bool schema_survey_start(struct schema_survey *survey, struct snapshot *snapshot,
                                  struct loop *loop, struct task *on_done);
/* Cancels any lookups, and leaves the survey zeroed. */
void schema_survey_fini(struct schema_survey *survey);
