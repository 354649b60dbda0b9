/* What the gateway takes from a config.pbtxt, which is Triton's ModelConfig in protobuf's text
 * format. A zeroed config stands for a model without that file. */
#pragma once

#include "engine/models/signature.h"

enum { MODEL_MAX_SPECIFIC_VERSIONS = 32, MODEL_FILE_NAME_SIZE = 256 };

struct model_config {
    size_t max_batch_size;
    struct signature declared; /* With the batch's dimension in its shapes, if there is one. */
    char file_name[MODEL_FILE_NAME_SIZE]; /* Empty for model.onnx. */

    /* The version policy. With neither field, every version is served. */
    size_t latest_count;
    size_t specific_count;
    size_t specific[MODEL_MAX_SPECIFIC_VERSIONS];
};

/* Fails, naming the setting, if it is unknown or would change results in a way that the gateway
 * lacks. `name` is the model's. Call model_config_fini in either case. */
MUST_USE struct status model_config_parse(struct text source, struct text name,
                                          struct model_config *out);
void model_config_fini(struct model_config *config);

/* Whether the version policy allows a version that has `higher_count` versions above it. */
bool model_config_serves(const struct model_config *config, size_t version, size_t higher_count);
