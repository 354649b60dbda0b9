/* A call of inference.GRPCInferenceService. Each request message goes through the same steps, of
 * which a method supplies the ones that it needs:
 *
 *     read ──> [prepare] ──> [the job] ──> write */
#pragma once

#include "engine/models/repository.h"
#include "gateway/services/engine/call.h"

struct inference_call {
    struct engine_call call;
    bool is_draining; /* Whether the gateway was draining when the call began. */

    /* These describe the current request message. */
    struct status failure;     /* `read` or `prepare` may set it, to skip the later steps. */
    struct repository *models; /* A reference, taken just before `read`. NULL if there are none. */
    struct model_range range;  /* The versions that the request names. The first is the default. */
    struct text name;          /* Points into the message, until the job starts. */
    struct string id;          /* Of a request in a stream. */
    bool wants_only_ready;
    struct job *job; /* From inference_call_add_job, or NULL. */
    struct string reply;

    /* The rest is private. */
    const struct inference_method *method;
    struct job_owner owner;
    int64_t arrival_ns;
    bool is_waiting; /* The job has started, and has not ended. */
};

struct inference_method {
    /* Each is optional, and may run on any thread. Only `prepare` may block. */
    void (*read)(struct inference_call *call);
    void (*prepare)(struct inference_call *call);
    /* Fills `reply`, which the job's result follows. Only a stream's runs after a failure. */
    void (*write)(struct inference_call *call);

    bool is_stream;
    bool infers;       /* The call counts in the model's statistics. */
    bool lists_models; /* The size of the reply grows with the repository. */
};

/* Returns NULL when memory runs out. */
struct call *inference_call_new(const struct inference_method *method,
                                const struct destination *destination,
                                const struct request *request, struct caller *caller);

/* Makes the call's job, for the caller to describe. Returns NULL after setting `failure`. */
struct job *inference_call_add_job(struct inference_call *call);

extern const struct inference_method model_infer_method, model_stream_infer_method,
    server_live_method, server_ready_method, server_metadata_method, model_ready_method,
    model_metadata_method, model_config_method, model_statistics_method, repository_index_method,
    model_load_method, model_unload_method;
