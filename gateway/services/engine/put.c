/* fangate.v1.Objects/Put. */
#include "engine/messages.h"
#include "gateway/services/engine/call.h"
#include "gateway/services/methods.h"
#include "rpc/call/usage.h"

/* With this many request bytes uncredited, a slow upload is the gateway's doing, not the
 * client's. */
enum { BACKPRESSURE_SIZE = CALL_WINDOW / 2 };

struct put {
    struct engine_call call;
    struct job *job;
    struct job_owner owner;
    struct write_options options;
    bool has_client, has_memory, is_half_closed;
    struct tensor tensor; /* From the latest message. */
};

static struct put *put_of(struct engine_call *call) {
    return CONTAINER_OF(call, struct put, call);
}

static void read_put(struct engine_call *call) {
    struct put *self = put_of(call);
    struct text name = {0}, tensor = {0};
    struct write_options options = {0};
    struct wire_reader reader = {.rest = call->message};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.number == PutRequest_name)
            name = field.bytes;
        else if (field.number == PutRequest_tensor)
            tensor = field.bytes;
        else if (field.number == PutRequest_evictable)
            options.is_evictable = field.value;
        else if (field.number == PutRequest_first_id)
            options.first_id = (int64_t)field.value;
    }
    call->work_error = reader.error ? reader_status(&reader) : tensor_read(tensor, &self->tensor);
    if (self->job || !(self->job = job_new(call->engine, call->loop, JOB_WRITE)))
        return;
    job_store_as(self->job, name);
    job_set_priority(self->job, call->priority);
    self->options = options;
    self->options.layout = self->tensor.layout;
}

static void write_values(struct engine_call *call) {
    struct put *self = put_of(call);
    void *to;
    call->work_error = job_write(self->job, self->tensor.size, &to);
    if (call->work_error.code == RPC_OK)
        tensor_copy_values(&self->tensor, to);
}

static void write_message(struct put *self) {
    engine_call_offload(&self->call, job_write_cost(self->job, self->tensor.size), write_values,
                        engine_call_next);
}

/* Time spent waiting for memory counts against a client that has not filled its window. */
static bool check_for_stall(struct engine_call *call, struct slot_holder *holder) {
    struct put *self = put_of(call);
    const struct call_usage *usage = call->request->usage;
    uint64_t sent = call->request->stats->request_bytes;
    int64_t now_ns = loop_now(call->loop);
    if (usage->has_whole_request || usage->uncredited >= BACKPRESSURE_SIZE)
        progress_reset(&call->progress, sent, now_ns);
    size_t held = self->options.layout.rank ? self->options.layout.size : sent;
    bool is_stalled = progress_update(&call->progress, sent, held, now_ns) >= UPLOAD_GRACE_MS;
    job_set_stalled(self->job, is_stalled ? holder : NULL);
    return is_stalled;
}

static void commit(struct put *self) {
    struct string reply = {0};
    struct status status = job_commit(self->job);
    if (status.code == RPC_OK) {
        object_info_add_for_job(&reply, self->call.engine, self->job);
        server_call_reply(&self->call.server_call, &reply);
    }
    call_end(engine_call_base(&self->call), status);
}

static void on_reserved(struct job_owner *owner, struct status *status) {
    struct put *self = CONTAINER_OF(owner, struct put, owner);
    self->has_memory = status->code == RPC_OK;
    if (!self->has_memory)
        call_end(engine_call_base(&self->call), status_take(status));
    if (call_has_ended(engine_call_base(&self->call)))
        return;
    engine_call_check_stall(&self->call);
    if (self->is_half_closed)
        commit(self);
    else
        write_message(self);
}

static void reserve_memory(struct put *self, enum tensor_type implied_type) {
    struct layout *layout = &self->options.layout;
    if (layout->type == TENSOR_UNSPECIFIED)
        layout->type = implied_type;
    layout->size = self->tensor.size;
    if (layout->rank)
        job_refuse(self->job, layout_measure(layout));
    job_set_write_options(self->job, &self->options);
    self->owner.on_done = on_reserved;
    job_start(self->job, &self->owner);
    progress_reset(&self->call.progress, self->call.request->stats->request_bytes,
                   loop_now(self->call.loop));
    engine_call_start_stall_checks(&self->call);
}

static void grow_and_write(struct put *self) {
    self->has_memory = job_grow(self->job, self->tensor.size);
    if (self->has_memory)
        write_message(self);
}

static void on_message(struct engine_call *call) {
    struct put *self = put_of(call);
    bool has_floats = self->tensor.size > self->tensor.data.length;
    self->has_client = self->has_client || (self->job && job_set_client(self->job, call->request));
    if (!self->has_client)
        call_fail_no_memory(engine_call_base(call));
    else if (has_floats && self->options.layout.type == TENSOR_BYTES)
        call_fail(engine_call_base(call), RPC_INVALID_ARGUMENT,
                  "a tensor of BYTES has data, not floats");
    else if (self->has_memory)
        grow_and_write(self);
    else if (self->options.layout.type || self->tensor.size)
        reserve_memory(self, self->tensor.layout.type);
    else /* The size is unknown until the first values imply a type. */
        engine_call_next(call);
}

static void on_end(struct engine_call *call) {
    struct put *self = put_of(call);
    self->is_half_closed = true;
    if (!self->job)
        call_fail(engine_call_base(call), RPC_INVALID_ARGUMENT,
                  "a Put takes at least one message, with the object's name");
    else if (self->has_memory)
        commit(self);
    else
        reserve_memory(self, self->options.layout.rank ? TENSOR_FLOAT32 : TENSOR_BYTES);
}

static void describe(struct engine_call *call, struct string *out) {
    const struct put *self = put_of(call);
    string_add(out, self->owner.on_done && !self->has_memory ? TEXT("room in memory")
                                                             : TEXT("the end of the request"));
}

static void put_fini(struct engine_call *call) {
    job_release(put_of(call)->job, &call->abort_status);
}

struct call *put_new(const struct destination *destination, struct request *request,
                     struct caller *caller) {
    static const struct engine_call_ops ops = {.size = sizeof(struct put),
                                               .is_stream = true,
                                               .read = read_put,
                                               .on_message = on_message,
                                               .on_end = on_end,
                                               .check_for_stall = check_for_stall,
                                               .describe = describe,
                                               .fini = put_fini};
    return engine_call_base(engine_call_new(&ops, destination, request, caller));
}
