/* The methods that describe the server and its models. */
#include "engine/models/infer.h"
#include "gateway/services/inference/call.h"
#include "rpc/protobuf/request_reader.h"

#define PLATFORM "onnxruntime_onnx"

/* The server. */

static void write_live(struct inference_call *call) {
    wire_add_varint(&call->reply, ServerLiveResponse_live, true);
}

const struct inference_method server_live_method = {.write = write_live};

static void write_server_ready(struct inference_call *call) {
    wire_add_varint(&call->reply, ServerReadyResponse_ready, !call->is_draining);
}

const struct inference_method server_ready_method = {.write = write_server_ready};

static void write_server_metadata(struct inference_call *call) {
    wire_add_bytes(&call->reply, ServerMetadataResponse_name, TEXT("fangate"));
    wire_add_bytes(&call->reply, ServerMetadataResponse_version, TEXT(FANGATE_VERSION));
    for (struct text rest =
             TEXT("binary_tensor_data model_configuration model_repository statistics");
         rest.data;)
        wire_add_bytes(&call->reply, ServerMetadataResponse_extensions, text_split(&rest, ' '));
}

const struct inference_method server_metadata_method = {.write = write_server_metadata};

/* One model. All of these requests have the fields of a ModelReadyRequest. */

static struct text read_name_and_version(struct inference_call *call) {
    call->failure = message_find_bytes(call->call.message, ModelReadyRequest_name, &call->name);
    return wire_find_bytes(call->call.message, ModelReadyRequest_version);
}

static void read_ready(struct inference_call *call) {
    struct text version = read_name_and_version(call);
    struct status unknown = repository_find(call->models, call->name, version, &call->range);
    status_fini(&unknown); /* An unknown model is merely not ready. */
}

static void write_ready(struct inference_call *call) {
    wire_add_varint(&call->reply, ModelReadyResponse_ready,
                    call->range.count && model_is_ready(call->range.at[0]));
}

const struct inference_method model_ready_method = {.read = read_ready, .write = write_ready};

/* Only a session can tell a model's signature. */
static void read_and_load(struct inference_call *call) {
    struct text version = read_name_and_version(call);
    if (call->failure.code == RPC_OK)
        call->failure = repository_find(call->models, call->name, version, &call->range);
    if (call->failure.code == RPC_OK && !call->range.at[0]->has_signature &&
        inference_call_add_job(call))
        infer_describe_load(call->job, call->range.at[0]);
}

static void write_metadata(struct inference_call *call) {
    const struct model *model = call->range.at[0];
    const struct signature *signature = &model->signature;
    struct string *reply = &call->reply;
    struct model_range all;
    CHECK(repository_find(call->models, text_of(model->name), TEXT(""), &all).code == RPC_OK);
    wire_add_bytes(reply, ModelMetadataResponse_name, text_of(model->name));
    for (size_t i = all.count; i-- > 0;)
        wire_add_bytes(reply, ModelMetadataResponse_versions, text_of(all.at[i]->version_name));
    wire_add_bytes(reply, ModelMetadataResponse_platform, TEXT(PLATFORM));
    for (size_t i = 0; i < signature->inputs.count; i++)
        infer_tensor_write(reply, ModelMetadataResponse_inputs, &signature->inputs.at[i].tensor);
    for (size_t i = 0; i < signature->outputs.count; i++)
        infer_tensor_write(reply, ModelMetadataResponse_outputs, &signature->outputs.at[i].tensor);
}

const struct inference_method model_metadata_method = {.read = read_and_load,
                                                       .write = write_metadata};

static void add_configured_tensors(struct string *out, uint32_t number,
                                   const struct spec_list *list, bool is_batched) {
    bool is_input = number == ModelConfig_input;
    for (size_t index = 0; index < list->count; index++) {
        const struct tensor_spec *spec = &list->at[index];
        size_t mark = wire_begin(out, number);
        wire_add_bytes(out, ModelInput_name, spec->tensor.name);
        wire_add_varint(out, ModelInput_data_type, (uint64_t)(spec->tensor.datatype - datatypes));
        for (size_t i = is_batched; i < spec->tensor.rank; i++)
            wire_add_varint(out, is_input ? ModelInput_dims : ModelOutput_dims,
                            (uint64_t)spec->tensor.shape[i]);
        if (is_input) {
            wire_add_varint(out, ModelInput_format, spec->format);
            wire_add_varint(out, ModelInput_optional, spec->is_optional);
        }
        wire_end(out, mark);
    }
}

static void write_config(struct inference_call *call) {
    const struct model *model = call->range.at[0];
    struct string *reply = &call->reply;
    size_t rows = model_batch_limit(model), mark = wire_begin(reply, ModelConfigResponse_config);
    wire_add_bytes(reply, ModelConfig_name, text_of(model->name));
    wire_add_bytes(reply, ModelConfig_platform, TEXT(PLATFORM));
    wire_add_bytes(reply, ModelConfig_backend, TEXT("onnxruntime"));
    wire_add_varint(reply, ModelConfig_max_batch_size, rows);
    add_configured_tensors(reply, ModelConfig_input, &model->signature.inputs, rows > 0);
    add_configured_tensors(reply, ModelConfig_output, &model->signature.outputs, rows > 0);
    wire_end(reply, mark);
}

const struct inference_method model_config_method = {.read = read_and_load, .write = write_config};

/* Statistics. */

static void read_statistics(struct inference_call *call) {
    struct text version = read_name_and_version(call);
    if (call->failure.code == RPC_OK && call->name.length)
        call->failure = repository_find(call->models, call->name, version, &call->range);
    else if (call->models)
        call->range = (struct model_range){call->models->models, call->models->count};
}

static void add_statistics(struct string *out, const struct model *model) {
    const struct model_stats *stats = &model->stats;
    wire_add_bytes(out, ModelStatistics_name, text_of(model->name));
    wire_add_bytes(out, ModelStatistics_version, text_of(model->version_name));
    wire_add_varint(out, ModelStatistics_last_inference, stats->last_inference_ms);
    wire_add_varint(out, ModelStatistics_inference_count, stats->inference_count);
    wire_add_varint(out, ModelStatistics_execution_count, stats->execution_count);
    size_t mark = wire_begin(out, ModelStatistics_inference_stats);
    for (uint32_t timer = 0; timer < TIMER_COUNT; timer++) {
        size_t timer_mark = wire_begin(out, InferStatistics_success + timer);
        wire_add_varint(out, StatisticDuration_count, stats->timers[timer].count);
        wire_add_varint(out, StatisticDuration_ns, stats->timers[timer].ns);
        wire_end(out, timer_mark);
    }
    wire_end(out, mark);
    struct object_report object;
    model_report(model, &object);
    status_fini(&object.status);
    if (!object.devices)
        return;
    mark = wire_begin(out, ModelStatistics_memory_usage);
    wire_add_bytes(out, MemoryUsage_type, TEXT("CPU"));
    wire_add_varint(out, MemoryUsage_byte_size,
                    object.layout.size * (size_t)__builtin_popcountll(object.devices));
    wire_end(out, mark);
}

static void write_statistics(struct inference_call *call) {
    for (size_t i = 0; i < call->range.count; i++) {
        size_t mark = wire_begin(&call->reply, ModelStatisticsResponse_model_stats);
        add_statistics(&call->reply, call->range.at[i]);
        wire_end(&call->reply, mark);
    }
}

const struct inference_method model_statistics_method = {
    .read = read_statistics, .write = write_statistics, .lists_models = true};
