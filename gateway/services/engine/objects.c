/* fangate.v1.Objects. */
#include "engine/messages.h"
#include "gateway/services/engine/peers.h"
#include "gateway/services/engine/steps.h"
#include "gateway/services/local.h"
#include "rpc/base/budget.h"

#include <stdlib.h>

/* Field numbers from engine.proto. */
enum { PUT_NAME = 1, PUT_TENSOR, PUT_EVICTABLE, PUT_FIRST_ID };
enum { DELETE_NAME = 1 };
enum { LISTED_OBJECTS = 1 };

enum { LARGEST_PIECE = 128 << 10, SMALLEST_PIECE = 64 };

/* Frees the report. Devices are only ever added, so these are all that it can name. */
static void add_info(struct string *out, struct engine *engine, struct object_report *object) {
    struct device_report devices[ENGINE_MOST_DEVICES];
    engine_list_devices(engine, devices);
    object_info_add(out, object, devices);
    status_fini(&object->status);
}

static void add_info_of_job(struct string *out, struct engine *engine, struct job *job) {
    struct object_report object;
    job_report(job, &object);
    add_info(out, engine, &object);
}

static void reply_and_end(struct engine_call *call, struct string *reply, struct status status) {
    if (status.code == RPC_OK)
        responder_reply(&call->responder, reply);
    call_end(engine_call_base(call), status);
}

/* Get. */

static void read_get(struct engine_call *call, struct item *item) {
    struct job *job = item->step.job = job_new(call->engine, call->loop, JOB_READ);
    if (!job)
        return;
    job_add_object(job, wire_find_bytes(call->message, GET_NAME));
    if (call->own_copy)
        job_set_for_copy(job, call->own_copy);
}

static void answer_get(struct engine_call *call, const struct item *item, struct answer *out) {
    struct text bytes = job_value(item->step.job).bytes;
    if (out->progress == 0) {
        size_t mark = wire_begin(&out->start, GOT_INFO);
        add_info_of_job(&out->start, call->engine, item->step.job);
        wire_end(&out->start, mark);
    }
    /* Whole floats, and few enough that a piece is within message_size even as JSON. */
    size_t piece = size_min(size_max(call->message_size / 8 * 4, SMALLEST_PIECE), LARGEST_PIECE);
    out->rest =
        (struct text){bytes.data + out->progress, size_min(piece, bytes.length - out->progress)};
    wire_add_length(&out->start, GOT_DATA, out->rest.length);
    out->progress += out->rest.length;
    out->has_more = out->progress < bytes.length;
}

struct call *get_new(const struct destination *destination, struct request *request,
                     struct caller *caller) {
    static const struct method method = {.read = read_get, .answer = answer_get};
    struct call *call = steps_new(&method, destination, request, caller);
    if (call)
        CONTAINER_OF(call, struct engine_call, responder.call)->own_copy =
            peer_own_copy(request, destination->router->plan->engine);
    return call;
}

/* Copy. */

static void read_copy(struct engine_call *call, struct item *item) {
    item_read_copy(call, item, call->message);
}

static void answer_copy(struct engine_call *call, const struct item *item, struct answer *out) {
    add_info_of_job(&out->start, call->engine, copy_job(item->step.copy));
}

struct call *copy_call_new(const struct destination *destination, struct request *request,
                           struct caller *caller) {
    static const struct method method = {.read = read_copy, .answer = answer_copy};
    return steps_new(&method, destination, request, caller);
}

/* Put. */

struct put {
    struct engine_call call;
    struct job *job;
    struct job_owner owner;
    struct write_terms terms;
    bool has_room, is_request_over;

    /* The latest message, as it was read. */
    struct status status;
    struct tensor tensor;
    struct chore writing;
};

static struct put *put_of(struct engine_call *call) {
    return CONTAINER_OF(call, struct put, call);
}

static void read_put(struct engine_call *call) {
    struct put *self = put_of(call);
    struct text name = {0}, tensor = {0};
    struct write_terms terms = {0};
    struct wire_reader reader = {.rest = call->message};
    for (struct wire_field field; wire_next(&reader, &field);) {
        if (field.number == PUT_NAME)
            name = field.bytes;
        else if (field.number == PUT_TENSOR)
            tensor = field.bytes;
        else if (field.number == PUT_EVICTABLE)
            terms.is_evictable = field.value;
        else if (field.number == PUT_FIRST_ID)
            terms.first_id = (int64_t)field.value;
    }
    self->status = reader.error ? message_outcome(&reader) : tensor_read(tensor, &self->tensor);
    if (self->job || !(self->job = job_new(call->engine, call->loop, JOB_WRITE)))
        return;
    job_store_as(self->job, name);
    job_set_priority(self->job, call->priority);
    self->terms = terms;
    self->terms.layout = self->tensor.layout;
}

static void write_values(struct engine_call *call) {
    struct put *self = put_of(call);
    void *to;
    self->status = job_write(self->job, self->tensor.size, &to);
    if (self->status.code == RPC_OK)
        tensor_copy_values(&self->tensor, to);
}

static void on_written(struct engine_call *call) {
    if (put_of(call)->status.code == RPC_OK)
        engine_call_next(call);
    else
        call_end(engine_call_base(call), status_take(&put_of(call)->status));
}

static void commit(struct put *self) {
    struct string reply = {0};
    struct status status = job_commit(self->job);
    if (status.code == RPC_OK)
        add_info_of_job(&reply, self->call.engine, self->job);
    reply_and_end(&self->call, &reply, status);
}

static void on_room(struct job_owner *owner, struct status *status) {
    struct put *self = CONTAINER_OF(owner, struct put, owner);
    self->has_room = status->code == RPC_OK;
    if (!self->has_room)
        call_end(engine_call_base(&self->call), status_take(status));
    else if (call_has_ended(engine_call_base(&self->call)))
        return;
    else if (self->is_request_over)
        commit(self);
    else
        engine_call_do(&self->call, &self->writing, self->tensor.size, write_values, on_written);
}

static void ask_for_room(struct put *self, enum tensor_type implied_type) {
    struct layout *layout = &self->terms.layout;
    if (layout->type == TENSOR_UNSPECIFIED)
        layout->type = implied_type;
    layout->size = self->tensor.size;
    if (layout->rank)
        job_refuse(self->job, layout_measure(layout));
    job_set_terms(self->job, &self->terms);
    self->owner.on_done = on_room;
    job_start(self->job, &self->owner);
}

static void on_put_message(struct engine_call *call) {
    struct put *self = put_of(call);
    bool has_floats = self->tensor.size > self->tensor.data.length;
    if (!self->job)
        call_fail_to_hold(engine_call_base(call));
    else if (self->status.code != RPC_OK)
        call_end(engine_call_base(call), status_take(&self->status));
    else if (has_floats && self->terms.layout.type == TENSOR_BYTES)
        call_fail(engine_call_base(call), RPC_INVALID_ARGUMENT,
                  "a tensor of BYTES has data, not floats");
    else if (self->has_room)
        engine_call_do(call, &self->writing, self->tensor.size, write_values, on_written);
    else if (self->terms.layout.type || self->tensor.size)
        ask_for_room(self, self->tensor.layout.type);
    else /* The size waits on the type, and that on the first values. */
        engine_call_next(call);
}

static void on_put_end(struct engine_call *call) {
    struct put *self = put_of(call);
    self->is_request_over = true;
    if (!self->job)
        call_fail(engine_call_base(call), RPC_INVALID_ARGUMENT,
                  "a Put takes at least one message, with the object's name");
    else if (self->has_room)
        commit(self);
    else
        ask_for_room(self, self->terms.layout.rank ? TENSOR_FLOAT32 : TENSOR_BYTES);
}

static void describe_put(struct engine_call *call, struct string *out) {
    const struct put *self = put_of(call);
    string_add(out, self->owner.on_done && !self->has_room ? TEXT("room in memory")
                                                           : TEXT("the end of the request"));
}

static void put_fini(struct engine_call *call) {
    job_release(put_of(call)->job, &call->ending);
    status_fini(&put_of(call)->status);
}

struct call *put_new(const struct destination *destination, struct request *request,
                     struct caller *caller) {
    static const struct engine_call_ops ops = {.size = sizeof(struct put),
                                               .is_stream = true,
                                               .read = read_put,
                                               .on_message = on_put_message,
                                               .on_end = on_put_end,
                                               .describe = describe_put,
                                               .fini = put_fini};
    return engine_call_base(engine_call_new(&ops, destination, request, caller));
}

/* Delete. */

static void on_delete(struct engine_call *call) {
    struct object_report object;
    struct string reply = {0};
    struct status status =
        engine_delete(call->engine, wire_find_bytes(call->message, DELETE_NAME), &object);
    if (status.code == RPC_OK)
        add_info(&reply, call->engine, &object);
    reply_and_end(call, &reply, status);
}

struct call *delete_new(const struct destination *destination, struct request *request,
                        struct caller *caller) {
    static const struct engine_call_ops ops = {sizeof(struct engine_call), .on_message = on_delete};
    return engine_call_base(engine_call_new(&ops, destination, request, caller));
}

/* List. */

struct list_call {
    struct engine_call call;
    struct chore chore;
    struct string reply;
    size_t charge; /* To the budget: the reply is megabytes, and stays until it has been read. */
};

static struct list_call *list_call_of(struct engine_call *call) {
    return CONTAINER_OF(call, struct list_call, call);
}

static void write_list(struct engine_call *call) {
    struct string *reply = &list_call_of(call)->reply;
    size_t count = 0;
    struct object_report *objects = engine_list_objects(call->engine, &count);
    struct device_report devices[ENGINE_MOST_DEVICES];
    engine_list_devices(call->engine, devices);
    reply->is_broken = !objects;
    for (size_t i = 0; objects && i < count; i++) {
        size_t mark = wire_begin(reply, LISTED_OBJECTS);
        object_info_add(reply, &objects[i], devices);
        wire_end(reply, mark);
        status_fini(&objects[i].status);
    }
    free(objects);
    if (budget_take(NULL, reply->length)) {
        list_call_of(call)->charge = reply->length;
    } else {
        string_fini(reply);
        reply->is_broken = true;
    }
}

static void send_list(struct engine_call *call) {
    const struct string *reply = &list_call_of(call)->reply;
    responder_stream(&call->responder, &(struct string){.is_broken = reply->is_broken},
                     string_text(reply));
}

static void on_list(struct engine_call *call) {
    engine_call_do(call, &list_call_of(call)->chore, SIZE_MAX, write_list, send_list);
}

static void on_list_sent(struct engine_call *call) {
    call_end(engine_call_base(call), (struct status){0});
}

static void list_call_fini(struct engine_call *call) {
    string_fini(&list_call_of(call)->reply);
    budget_give(NULL, list_call_of(call)->charge);
}

struct call *list_objects_new(const struct destination *destination, struct request *request,
                              struct caller *caller) {
    static const struct engine_call_ops ops = {sizeof(struct list_call), .on_message = on_list,
                                               .on_sent = on_list_sent, .fini = list_call_fini};
    return engine_call_base(engine_call_new(&ops, destination, request, caller));
}
