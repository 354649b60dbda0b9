/* fangate.v1.Engine: parses each method's requests into steps, and writes their replies. */
#include "engine/messages.h"
#include "gateway/services/engine/step_call.h"
#include "gateway/services/methods.h"
#include "rpc/protobuf/field_numbers.h"

/* Run. */

static void read_tensor(struct job *job, struct text message) {
    struct tensor tensor;
    struct status status = tensor_read(message, &tensor);
    if (tensor.layout.type == TENSOR_UNSPECIFIED) /* There are no values to imply a type. */
        tensor.layout.type = tensor.layout.rank ? TENSOR_FLOAT32 : TENSOR_BYTES;
    job_refuse(job, status.code == RPC_OK ? layout_fill(&tensor.layout, tensor.size) : status);
    void *values = job_add_tensor(job, &tensor.layout);
    if (values)
        tensor_copy_values(&tensor, values);
}

static void read_input(struct job *job, struct text message) {
    struct wire_reader reader = {.rest = message};
    struct wire_field source = {0};
    for (struct wire_field field; wire_next(&reader, &field);)
        if (field.number == Input_tensor || field.number == Input_object)
            source = field;
    job_refuse(job, reader_status(&reader));
    if (source.number == Input_tensor)
        read_tensor(job, source.bytes);
    else if (source.number == Input_object)
        job_add_object(job, source.bytes);
    else
        job_refuse(job, status_new(RPC_INVALID_ARGUMENT, "an input needs a tensor or an object"));
}

static void read_attribute(struct job *job, struct text entry) {
    struct text key = TEXT(""), value = TEXT("");
    struct wire_reader reader = {.rest = entry};
    for (struct wire_field field; message_next(&reader, &field, 1 << ENTRY_KEY | 1 << ENTRY_VALUE);)
        if (field.type == WIRE_BYTES && field.number <= ENTRY_VALUE)
            *(field.number == ENTRY_KEY ? &key : &value) = field.bytes;
    job_refuse(job, reader_status(&reader));
    job_add_attribute(job, key, value);
}

static void read_run(struct engine_call *call, struct parsed_step *parsed, struct text message) {
    struct job *job = parsed->step.job = job_new(call->engine, call->loop, JOB_OP);
    if (!job)
        return;
    struct text name = {0}, device = {0}, store_as = {0};
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field;
         message_next(&reader, &field, 1 << RunRequest_op | 1 << RunRequest_device);) {
        if (field.number == RunRequest_op)
            name = field.bytes;
        else if (field.number == RunRequest_inputs && !job_is_refused(job))
            read_input(job, field.bytes);
        else if (field.number == RunRequest_attributes && !job_is_refused(job))
            read_attribute(job, field.bytes);
        else if (field.number == RunRequest_device)
            device = field.bytes;
        else if (field.number == RunRequest_store_as)
            store_as = field.bytes;
        else if (field.number == RunRequest_raw_output)
            parsed->is_raw = field.value;
    }
    const struct op *op = NULL;
    job_refuse(job, reader.error ? reader_status(&reader) : op_find(name, &op));
    job_set_op(job, op, 0, call->message_size);
    job_set_device(job, call->device.length ? call->device : device);
    if (store_as.length)
        job_store_as(job, store_as);
}

/* The output is the last field, so that its values can be sent without a copy. */
static void write_run(struct engine_call *call, const struct parsed_step *parsed,
                      struct step_reply *out) {
    struct job_value output = job_value(parsed->step.job, 0);
    wire_add_bytes(&out->start, RunResponse_device, text_of(parsed->step.device));
    if (output.layout)
        tensor_add_head(&out->start, RunResponse_output, output.layout, parsed->is_raw);
    out->rest = output.bytes;
}

const struct step_method run_method = {.read = read_run, .write = write_run};

/* Enqueue. */

static void read_enqueue(struct engine_call *call, struct parsed_step *parsed,
                         struct text message) {
    struct wire_reader reader = {.rest = message};
    struct wire_field step = {0};
    for (struct wire_field field; wire_next(&reader, &field);)
        if (field.type == WIRE_BYTES && field.number <= EnqueueRequest_clear_error)
            step = field;
    if (reader.error)
        refuse_step(call, parsed, reader_status(&reader));
    else if (step.number == EnqueueRequest_run)
        read_run(call, parsed, step.bytes);
    else if (step.number == EnqueueRequest_copy)
        read_copy_step(call, parsed, step.bytes);
    else if (step.number)
        parsed->step.kind = step.number == EnqueueRequest_wait ? STEP_WAIT : STEP_CLEAR;
    else
        refuse_step(call, parsed,
                    status_new(RPC_INVALID_ARGUMENT, "a step is run, copy, wait or clear_error"));
}

static void write_enqueue(struct engine_call *call, const struct parsed_step *parsed,
                          struct step_reply *out) {
    const struct step *step = &parsed->step;
    if (step->status.code != RPC_OK) {
        wire_add_varint(&out->start, EnqueueResponse_code, step->status.code);
        wire_add_bytes(&out->start, EnqueueResponse_message, status_message(&step->status));
    } else if (step->kind == STEP_JOB) {
        struct step_reply run = {0};
        write_run(call, parsed, &run);
        wire_add_length(&out->start, EnqueueResponse_run, run.start.length + run.rest.length);
        string_add(&out->start, string_text(&run.start));
        out->start.is_broken |= run.start.is_broken;
        out->rest = run.rest;
        string_fini(&run.start);
    }
}

const struct step_method enqueue_method = {
    .is_stream = true, .read = read_enqueue, .write = write_enqueue};

/* Search. */

static void read_search(struct engine_call *call, struct parsed_step *parsed, struct text message) {
    struct job *job = parsed->step.job = job_new(call->engine, call->loop, JOB_OP);
    if (!job)
        return;
    struct text object = {0}, device = {0};
    uint32_t k = 0;
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; message_next(&reader, &field, 1 << SearchRequest_device);) {
        if (field.number == SearchRequest_object)
            object = field.bytes;
        else if (field.number == SearchRequest_k)
            k = (uint32_t)field.value;
        else if (field.number == SearchRequest_device)
            device = field.bytes;
    }
    job_refuse(job, reader_status(&reader));
    job_set_op(job, &search_op, k, call->message_size);
    job_set_device(job, call->device.length ? call->device : device);
    job_add_object(job, object);
    struct layout query = {.type = TENSOR_FLOAT32};
    job_refuse(job, layout_fill(&query, floats_copy(message, SearchRequest_query, NULL)));
    void *values = job_add_tensor(job, &query);
    if (values)
        floats_copy(message, SearchRequest_query, values);
}

static void write_search(struct engine_call *call, const struct parsed_step *parsed,
                         struct step_reply *out) {
    struct job_value output = job_value(parsed->step.job, 0);
    const struct hit *hits = (const void *)output.bytes.data;
    for (size_t i = 0; i < output.layout->shape[0]; i++) {
        uint32_t score;
        memcpy(&score, &hits[i].score, sizeof score);
        size_t mark = wire_begin(&out->start, SearchResponse_hits);
        wire_add_varint(&out->start, SearchResponse_Hit_id, (uint64_t)hits[i].id);
        wire_write_tag(&out->start, SearchResponse_Hit_score, WIRE_FIXED32);
        wire_write_value(&out->start, WIRE_FIXED32, score);
        wire_end(&out->start, mark);
    }
}

const struct step_method search_method = {
    .read = read_search, .write = write_search, .encodes_output = true};

/* ListDevices. */

static void read_list_devices(struct engine_call *call, struct parsed_step *parsed,
                              struct text message) {
    parsed->step.job = job_new(call->engine, call->loop, JOB_LIST_DEVICES);
}

static void write_list_devices(struct engine_call *call, const struct parsed_step *parsed,
                               struct step_reply *out) {
    struct device_report devices[ENGINE_MAX_DEVICES];
    size_t count = engine_list_devices(call->engine, devices);
    for (const struct device_report *device = devices; device < devices + count; device++) {
        if (call->device.length && !text_equals(call->device, text_of(device->name)))
            continue;
        struct string *reply = &out->start;
        size_t mark = wire_begin(reply, ListDevicesResponse_devices);
        wire_add_bytes(reply, ListDevicesResponse_Device_name, text_of(device->name));
        wire_add_bytes(reply, ListDevicesResponse_Device_description, text_of(device->description));
        wire_add_varint(reply, ListDevicesResponse_Device_started, device->is_started);
        wire_add_varint(reply, ListDevicesResponse_Device_slots, device->slots);
        wire_add_varint(reply, ListDevicesResponse_Device_running, device->running);
        wire_add_varint(reply, ListDevicesResponse_Device_queued, device->queued);
        wire_add_varint(reply, ListDevicesResponse_Device_memory_bytes, device->memory_bytes);
        wire_add_varint(reply, ListDevicesResponse_Device_used_bytes, device->used_bytes);
        wire_add_varint(reply, ListDevicesResponse_Device_pinned_bytes, device->pinned_bytes);
        wire_end(reply, mark);
    }
}

const struct step_method list_devices_method = {.read = read_list_devices,
                                                .write = write_list_devices};
