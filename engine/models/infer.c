/* A batch joins its calls' inputs along the first dimension, and splits the outputs the same way.
 * If it fails, each of its calls runs again alone, so that only the guilty one fails. A cancel
 * stops the whole batch, since the cancelled call may be what makes it slow, and the others run
 * again. */
#include "engine/models/infer.h"

#include <stdlib.h>
#include <time.h>

/* A call's payload. It is the start of the job's inline input, and its tensors follow it there. */
struct inference {
    struct model *model;
    struct infer_tensors tensors;
    size_t largest_reply;
    size_t rows;          /* The first dimension of every input, or zero if they differ. */
    uint64_t layout_hash; /* Of all that the calls of a batch must have in common. */
    int64_t queued_ns;

    struct model_run *run; /* The run that has the call, or NULL. The model's lock guards it. */
};

struct batch {
    struct op_call *const *calls;
    size_t count, rows;
    struct model *model;
    struct model_run *run;
};

static struct inference *inference_of(const struct op_call *call) {
    return call->payload;
}

/* Scheduling. */

static size_t count_rows(const struct infer_tensors *tensors) {
    for (size_t i = 0; i < tensors->input_count; i++)
        if (!tensors->inputs[i].rank || tensors->inputs[i].shape[0] != tensors->inputs[0].shape[0])
            return 0;
    return tensors->input_count ? (size_t)tensors->inputs[0].shape[0] : 0;
}

static struct text row_shape(const struct infer_tensor *tensor) {
    return (struct text){(const char *)(tensor->shape + 1),
                         (tensor->rank - 1) * sizeof *tensor->shape};
}

static uint64_t hash_layout(const struct infer_tensors *tensors) {
    uint64_t hash = 0;
    for (const struct infer_tensor *input = tensors->inputs;
         input < tensors->inputs + tensors->input_count; input++)
        hash = (hash * 31 + text_hash(input->name)) * 31 + text_hash(row_shape(input)) +
               (uintptr_t)input->datatype;
    for (size_t i = 0; i < tensors->output_count; i++)
        hash = hash * 31 + text_hash(tensors->outputs[i]);
    return hash;
}

static bool have_same_layout(const struct infer_tensors *a, const struct infer_tensors *b) {
    bool is_same = a->input_count == b->input_count && a->output_count == b->output_count;
    for (size_t i = 0; is_same && i < a->input_count; i++)
        is_same = text_equals(a->inputs[i].name, b->inputs[i].name) &&
                  text_equals(row_shape(&a->inputs[i]), row_shape(&b->inputs[i]));
    for (size_t i = 0; is_same && i < a->output_count; i++)
        is_same = text_equals(a->outputs[i], b->outputs[i]);
    return is_same;
}

static struct status plan(struct op_call *call) {
    const struct inference *inference = inference_of(call);
    call->cost = SIZE_MAX; /* Even a small model's time may depend on its inputs' values. */
    call->output_count = 0;
    call->batch_size = inference ? inference->rows : 0;
    call->largest_batch = call->batch_size ? model_batch_limit(inference->model) : 0;
    return (struct status){0};
}

/* The engine lock is held, so this compares only hashes. `run` compares the layouts themselves. */
static bool can_batch(const struct op_call *first, const struct op_call *next) {
    return inference_of(first)->layout_hash == inference_of(next)->layout_hash;
}

/* Cancelling. */

static void interrupt(struct op_call *call) {
    struct inference *inference = inference_of(call);
    if (!inference)
        return;
    pthread_mutex_lock(&inference->model->lock);
    if (inference->run)
        model_runtime->interrupt(inference->run);
    pthread_mutex_unlock(&inference->model->lock);
}

/* `run` is NULL once the batch has run. Returns false if a call has been cancelled already. */
static bool set_run(const struct batch *batch, struct model_run *run) {
    bool is_wanted = true;
    pthread_mutex_lock(&batch->model->lock);
    for (size_t i = 0; i < batch->count; i++) {
        inference_of(batch->calls[i])->run = run;
        is_wanted &= !batch->calls[i]->is_cancelled;
    }
    pthread_mutex_unlock(&batch->model->lock);
    return is_wanted;
}

static size_t drop_cancelled(struct op_call **calls, size_t count) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!calls[i]->is_cancelled)
            calls[kept++] = calls[i];
    return kept;
}

/* Joining and splitting. */

/* Fills `joined`, which has the first call's input count. The caller frees `*values`. */
static bool join_inputs(const struct batch *batch, struct infer_tensor *joined, char **values) {
    const struct infer_tensors *first = &inference_of(batch->calls[0])->tensors;
    size_t size = first->input_count * TENSOR_ALIGNMENT;
    for (size_t call = 0; call < batch->count; call++)
        for (size_t i = 0; i < first->input_count; i++)
            size += inference_of(batch->calls[call])->tensors.inputs[i].values.length;
    char *at = *values = malloc(size_max(size, 1));
    for (size_t i = 0; at && i < first->input_count; i++) {
        joined[i] = first->inputs[i];
        joined[i].shape[0] = (int64_t)batch->rows;
        joined[i].values.data = at += -(uintptr_t)at % TENSOR_ALIGNMENT;
        for (size_t call = 0; call < batch->count; call++) {
            struct text part = inference_of(batch->calls[call])->tensors.inputs[i].values;
            at = mempcpy(at, part.data, part.length);
        }
        joined[i].values.length = (size_t)(at - joined[i].values.data);
    }
    return at != NULL;
}

static bool have_rows(const struct infer_tensor *outputs, size_t count, size_t rows) {
    for (size_t i = 0; i < count; i++)
        if (!outputs[i].datatype || !outputs[i].rank || outputs[i].shape[0] != (int64_t)rows)
            return false;
    return true;
}

/* Removes the first rows from the values of `output`, and returns them. */
static struct infer_tensor take_rows(struct infer_tensor *output, size_t rows) {
    struct infer_tensor part = *output;
    part.shape[0] = (int64_t)rows;
    size_t count = output->values.length ? infer_tensor_count(&part, 0) : 0;
    output->values = text_after(output->values, count * output->datatype->size);
    for (struct text element; output->datatype->kind == VALUE_BYTES && count--;)
        CHECK(infer_next_element(&output->values, &element));
    part.values.length -= output->values.length;
    return part;
}

/* With `rows` of zero the call gets the whole outputs. */
static void write_reply(struct op_call *call, struct infer_tensor *outputs, size_t count,
                        size_t rows) {
    const struct inference *inference = inference_of(call);
    struct string *reply = &call->result;
    wire_add_bytes(reply, ModelInferResponse_model_name, text_of(inference->model->name));
    wire_add_bytes(reply, ModelInferResponse_model_version,
                   text_of(inference->model->version_name));
    if (inference->tensors.id.length)
        wire_add_bytes(reply, ModelInferResponse_id, inference->tensors.id);
    size_t unwritten = 0;
    for (size_t i = 0; i < count; i++) {
        if (!outputs[i].datatype)
            continue;
        struct infer_tensor output = rows ? take_rows(&outputs[i], rows) : outputs[i];
        infer_tensor_write(reply, ModelInferResponse_outputs, &output);
        if (reply->length + output.values.length <= inference->largest_reply)
            wire_add_bytes(reply, ModelInferResponse_raw_output_contents, output.values);
        else
            unwritten += output.values.length;
    }
    if (reply->length + unwritten > inference->largest_reply)
        call->status =
            status_new(RPC_RESOURCE_EXHAUSTED,
                       "the model's outputs, %zu bytes, exceed %zu (limits.message_size)",
                       reply->length + unwritten, inference->largest_reply);
    else if (reply->is_broken)
        call->status = status_no_memory();
    if (call->status.code != RPC_OK)
        string_fini(reply);
}

/* Running. */

/* `times_ns` are the start, and the ends of the input, the run and the output. */
static void record_batch(const struct batch *batch, const int64_t times_ns[4]) {
    struct model *model = batch->model;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    model->stats.last_inference_ms = (uint64_t)(now.tv_sec * 1000 + now.tv_nsec / MILLISECOND);
    model->stats.inference_count += model->largest_batch ? size_max(batch->rows, 1) : 1;
    model->stats.execution_count++;
    for (size_t i = 0; i < batch->count; i++)
        model_record_time(model, TIMER_QUEUE, 1,
                          times_ns[0] - inference_of(batch->calls[i])->queued_ns);
    for (enum model_timer timer = TIMER_INPUT; timer <= TIMER_OUTPUT; timer++, times_ns++)
        model_record_time(model, timer, batch->count, times_ns[1] - times_ns[0]);
}

/* `tensors` has room for the outputs, and then for a joined copy of each input. */
static struct status run_with(struct batch *batch, struct infer_tensor *tensors,
                              size_t output_count) {
    const struct op_call *first = batch->calls[0];
    const struct infer_tensors *request = &inference_of(first)->tensors;
    bool is_alone = batch->count == 1;
    struct infer_tensor *outputs = tensors,
                        *inputs = is_alone ? request->inputs : tensors + output_count;
    for (size_t i = 0; i < output_count; i++)
        outputs[i].name = request->output_count ? request->outputs[i]
                                                : batch->model->signature.outputs.at[i].tensor.name;
    int64_t times_ns[4] = {clock_now()};
    char *joined_values = NULL;
    if (!is_alone && !join_inputs(batch, inputs, &joined_values))
        return status_no_memory();
    times_ns[1] = clock_now();
    struct status status = {.code = RPC_CANCELLED};
    if (set_run(batch, batch->run))
        status = model_runtime->run(batch->run, first->inputs[0].buffer, inputs,
                                    request->input_count, outputs, output_count);
    set_run(batch, NULL);
    times_ns[2] = clock_now();
    if (status.code == RPC_OK && !is_alone && !have_rows(outputs, output_count, batch->rows))
        status.code = RPC_ABORTED; /* The outputs cannot be split, so each call must run alone. */
    for (size_t i = 0; i < batch->count && status.code == RPC_OK; i++)
        write_reply(batch->calls[i], outputs, output_count,
                    is_alone ? 0 : inference_of(batch->calls[i])->rows);
    free(joined_values); /* An output may be one of the inputs. */
    times_ns[3] = clock_now();
    if (status.code == RPC_OK)
        record_batch(batch, times_ns);
    return status;
}

static struct status run_together(struct op_call *const *calls, size_t count,
                                  struct run_limits limits) {
    const struct inference *first = inference_of(calls[0]);
    struct batch batch = {calls, count, .model = first->model,
                          .run = model_runtime->run_new(limits)};
    for (size_t i = 0; i < count; i++)
        batch.rows += inference_of(calls[i])->rows;
    size_t output_count = first->tensors.output_count ? first->tensors.output_count
                                                      : first->model->signature.outputs.count;
    struct infer_tensor *tensors =
        calloc(output_count + (count > 1 ? first->tensors.input_count : 0), sizeof *tensors);
    struct status status =
        batch.run && tensors ? run_with(&batch, tensors, output_count) : status_no_memory();
    if (batch.run)
        model_runtime->run_free(batch.run);
    free(tensors);
    return status;
}

/* Returns how many of the calls are left to run alone. A batch that cancels stop twice is given up,
 * so that deadlines which pass one after another cannot keep restarting it. */
static size_t try_batch(struct op_call **calls, size_t count, struct run_limits limits) {
    for (int attempt = 0; attempt < 2 && count > 1; attempt++) {
        struct status status = run_together(calls, count, limits);
        bool has_succeeded = status.code == RPC_OK;
        status_fini(&status);
        size_t left = has_succeeded ? 0 : drop_cancelled(calls, count);
        if (left == count)
            break;
        count = left;
    }
    return count;
}

static struct status run(struct op_call *first) {
    struct run_limits limits = {first->device_memory / first->device_slots, first->device_memory};
    struct op_call *calls[OP_LARGEST_BATCH];
    size_t count = 0;
    bool may_join = true;
    for (struct op_call *call = first; call && inference_of(call); call = call->next) {
        const struct inference *inference = inference_of(call);
        const struct infer_tensors *tensors = &inference->tensors;
        call->status =
            signature_check(&inference->model->signature, tensors->inputs, tensors->input_count,
                            tensors->outputs, tensors->output_count);
        if (call->status.code != RPC_OK || call->is_cancelled)
            continue;
        may_join &= !count || have_same_layout(&inference_of(calls[0])->tensors, tensors);
        calls[count++] = call;
    }
    if (may_join)
        count = try_batch(calls, count, limits);
    for (size_t i = 0; i < count; i++) {
        struct status status = run_together(&calls[i], 1, limits);
        if (status.code != RPC_OK) /* A run that succeeds may still have failed the call. */
            calls[i]->status = status;
    }
    return (struct status){0};
}

static const struct op infer_op = {"a model",         .min_inputs = 1,       .max_inputs = 2,
                                   .uses_host = true, .plan = plan,          .can_batch = can_batch,
                                   .run = run,        .interrupt = interrupt};

void infer_describe_load(struct job *job, struct model *model) {
    if (model->has_failed)
        job_refuse(job, model_refusal(model));
    if (model->is_unloaded)
        model->is_unloaded = false;
    job_set_op(job, &infer_op, 0, 0);
    job_add_loadable(job, &model->loadable);
}

void infer_describe_job(struct job *job, struct model *model, const struct infer_request *request,
                        size_t largest_reply) {
    infer_describe_load(job, model);
    size_t size = sizeof(struct inference) + request->copy_size;
    struct inference *inference =
        job_add_tensor(job, &(struct layout){TENSOR_BYTES, 1, {size}, size});
    if (!inference)
        return;
    *inference = (struct inference){model, infer_request_copy(request, inference + 1),
                                    largest_reply, .queued_ns = clock_now()};
    inference->rows = model->largest_batch ? count_rows(&inference->tensors) : 0;
    if (inference->rows)
        inference->layout_hash = hash_layout(&inference->tensors);
    job_set_payload(job, inference);
}
