/* The methods of Triton's model repository extension. */
#include "engine/engine.h"
#include "engine/models/infer.h"
#include "gateway/services/inference/call.h"
#include "rpc/protobuf/field_numbers.h"
#include "rpc/protobuf/request_reader.h"

/* Every request here has this field, with the same number. */
static bool read_repository_name(struct inference_call *call) {
    struct text name;
    call->failure =
        message_find_bytes(call->call.message, RepositoryIndexRequest_repository_name, &name);
    if (call->failure.code == RPC_OK && name.length)
        call->failure = status_invalid("the repository", name, "is unknown; leave its name empty");
    return call->failure.code == RPC_OK;
}

/* RepositoryIndex. */

static void read_index(struct inference_call *call) {
    read_repository_name(call);
    struct wire_reader reader = {.rest = call->call.message};
    for (struct wire_field field; wire_next(&reader, &field);)
        if (field.number == RepositoryIndexRequest_ready)
            call->wants_only_ready = field.value;
}

static void write_index(struct inference_call *call) {
    struct string *reply = &call->reply;
    for (size_t i = 0; call->models && i < call->models->count; i++) {
        const struct model *model = call->models->models[i];
        bool is_ready = model_is_ready(model);
        if (call->wants_only_ready && !is_ready)
            continue;
        struct text reason = model->has_failed ? status_message(&model->failure) : TEXT("unloaded");
        reason.length = is_ready ? 0 : text_utf8_length(reason);
        size_t mark = wire_begin(reply, RepositoryIndexResponse_models);
        wire_add_bytes(reply, RepositoryIndexResponse_ModelIndex_name, text_of(model->name));
        wire_add_bytes(reply, RepositoryIndexResponse_ModelIndex_version,
                       text_of(model->version_name));
        wire_add_bytes(reply, RepositoryIndexResponse_ModelIndex_state,
                       is_ready ? TEXT("READY") : TEXT("UNAVAILABLE"));
        wire_add_bytes(reply, RepositoryIndexResponse_ModelIndex_reason, reason);
        wire_end(reply, mark);
    }
}

const struct inference_method repository_index_method = {
    .read = read_index, .write = write_index, .lists_models = true};

/* RepositoryModelLoad. */

static void read_load(struct inference_call *call) {
    struct text parameter =
        wire_find_bytes(call->call.message, RepositoryModelLoadRequest_parameters);
    call->name = wire_find_bytes(call->call.message, RepositoryModelLoadRequest_model_name);
    if (read_repository_name(call) && parameter.data)
        call->failure = status_invalid("the parameter", wire_find_bytes(parameter, ENTRY_KEY),
                                       "is refused: a model comes only from the gateway's folder");
}

static void rescan_and_load(struct inference_call *call) {
    call->failure = engine_rescan_model(call->call.engine, call->name);
    repository_release(call->models);
    call->models = engine_models(call->call.engine);
    if (call->failure.code == RPC_OK)
        call->failure = repository_find(call->models, call->name, TEXT(""), &call->range);
    for (size_t i = 0; i < call->range.count; i++)
        call->range.at[i]->is_unloaded = false;
    if (call->failure.code == RPC_OK && inference_call_add_job(call))
        infer_describe_load(call->job, call->range.at[0]);
}

const struct inference_method model_load_method = {.read = read_load, .prepare = rescan_and_load};

/* RepositoryModelUnload. */

static void read_unload(struct inference_call *call) {
    struct text name = wire_find_bytes(call->call.message, RepositoryModelUnloadRequest_model_name);
    if (read_repository_name(call))
        call->failure = repository_find(call->models, name, TEXT(""), &call->range);
}

static void unload(struct inference_call *call) {
    for (size_t i = 0; i < call->range.count; i++) {
        call->range.at[i]->is_unloaded = true;
        loadable_evict(&call->range.at[i]->loadable);
    }
}

const struct inference_method model_unload_method = {.read = read_unload, .prepare = unload};
