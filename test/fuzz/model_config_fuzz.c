/* Fuzzes the reader of config.pbtxt, and so protobuf's text format. */
#include "engine/models/model_config.h"
#include "test/fuzz/support/fuzz.h"

void fuzz_set_up(void) {}

static void check_specs(const struct spec_list *list, bool is_batched) {
    for (size_t i = 0; i < list->count; i++) {
        const struct infer_tensor *tensor = &list->at[i].tensor;
        CHECK(tensor->datatype->name && tensor->rank <= INFER_MAX_RANK);
        CHECK(!is_batched || (tensor->rank && tensor->shape[0] == -1));
        for (size_t axis = 0; axis < tensor->rank; axis++)
            CHECK(tensor->shape[axis] >= -1);
    }
}

void fuzz_one(struct text input) {
    struct model_config config;
    struct status status = model_config_parse(input, TEXT("m"), &config);
    if (fuzz_succeeded(status, status.code == RPC_INVALID_ARGUMENT ? status.code
                                                                   : RPC_FAILED_PRECONDITION)) {
        CHECK(!strchr(config.file_name, '/') && !(config.latest_count && config.specific_count));
        check_specs(&config.declared.inputs, config.max_batch_size);
        check_specs(&config.declared.outputs, config.max_batch_size);
    }
    model_config_fini(&config);
}
