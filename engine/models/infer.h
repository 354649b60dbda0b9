/* The op that runs a model. Any thread may describe a job with these functions. */
#pragma once

#include "engine/models/model.h"
#include "engine/models/request.h"
#include "engine/scheduler/job.h"

/* Makes a new op job run the request, which it copies. The job's result is a ModelInferResponse of
 * at most `largest_reply` bytes. */
void infer_describe_job(struct job *job, struct model *model, const struct infer_request *request,
                        size_t largest_reply);

/* Makes a new op job only load the model. */
void infer_describe_load(struct job *job, struct model *model);
