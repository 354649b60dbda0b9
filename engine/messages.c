#include "engine/messages.h"

#include <inttypes.h>

_Static_assert((int)TENSOR_FLOAT32 == Tensor_Type_FLOAT32 && (int)TENSOR_BYTES == Tensor_Type_BYTES,
               "a tensor_type is sent as a Tensor.Type");

static struct status add_dimension(struct layout *layout, uint64_t length) {
    if (length > INT64_MAX)
        return status_new(RPC_INVALID_ARGUMENT, "a dimension cannot be %" PRId64, (int64_t)length);
    if (layout->rank == LAYOUT_MAX_DIMENSIONS)
        return status_new(RPC_INVALID_ARGUMENT, "a tensor has at most %d dimensions",
                          LAYOUT_MAX_DIMENSIONS);
    layout->shape[layout->rank++] = length;
    return (struct status){0};
}

static struct status read_shape(struct layout *layout, const struct wire_field *field) {
    if (field->type != WIRE_BYTES)
        return add_dimension(layout, field->value);
    struct wire_reader packed = {.rest = field->bytes};
    for (uint64_t length; packed.rest.length && wire_read_value(&packed, WIRE_VARINT, &length);) {
        struct status status = add_dimension(layout, length);
        if (status.code != RPC_OK)
            return status;
    }
    return reader_status(&packed);
}

static struct status read_type(struct layout *layout, uint64_t type) {
    if (type > TENSOR_BYTES)
        return status_new(RPC_INVALID_ARGUMENT, "there is no tensor type %" PRId64, (int64_t)type);
    layout->type = (enum tensor_type)type;
    return (struct status){0};
}

size_t floats_copy(struct text message, uint32_t number, void *to) {
    size_t size = 0;
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; wire_next(&reader, &field);) {
        struct text floats = field.type == WIRE_FIXED32
                                 ? (struct text){(const char *)&field.value, sizeof(float)}
                                 : field.bytes;
        if (field.number != number || floats.length == 0)
            continue;
        if (to)
            memcpy((char *)to + size, floats.data, floats.length);
        size += floats.length;
    }
    return size;
}

struct status tensor_read(struct text message, struct tensor *out) {
    *out = (struct tensor){.message = message, .size = floats_copy(message, Tensor_floats, NULL)};
    struct status status = {0};
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; status.code == RPC_OK && wire_next(&reader, &field);) {
        if (field.number == Tensor_type)
            status = read_type(&out->layout, field.value);
        else if (field.number == Tensor_shape)
            status = read_shape(&out->layout, &field);
        else if (field.number == Tensor_data)
            out->data = field.bytes;
    }
    if (status.code != RPC_OK || reader.error)
        return status.code != RPC_OK ? status : reader_status(&reader);
    if (out->size && out->data.length)
        return status_new(RPC_INVALID_ARGUMENT, "a tensor has floats or data, not both");
    if (out->size && out->layout.type == TENSOR_BYTES)
        return status_new(RPC_INVALID_ARGUMENT, "a tensor of BYTES has data, not floats");
    if (out->layout.type == TENSOR_UNSPECIFIED && (out->size || out->data.length))
        out->layout.type = out->size ? TENSOR_FLOAT32 : TENSOR_BYTES;
    out->size += out->data.length;
    return status;
}

void tensor_copy_values(const struct tensor *tensor, void *to) {
    if (tensor->data.length)
        memcpy(to, tensor->data.data, tensor->data.length);
    else
        floats_copy(tensor->message, Tensor_floats, to);
}

struct status object_info_read(struct text message, struct layout *layout, int64_t *first_id) {
    *layout = (struct layout){0};
    struct status status = {0};
    struct wire_reader reader = {.rest = message};
    for (struct wire_field field; status.code == RPC_OK && wire_next(&reader, &field);) {
        if (field.number == ObjectInfo_type)
            status = read_type(layout, field.value);
        else if (field.number == ObjectInfo_shape)
            status = read_shape(layout, &field);
        else if (field.number == ObjectInfo_first_id)
            *first_id = (int64_t)field.value;
    }
    if (status.code != RPC_OK || reader.error)
        return status.code != RPC_OK ? status : reader_status(&reader);
    return layout->type && layout->rank
               ? layout_measure(layout)
               : status_new(RPC_INVALID_ARGUMENT, "the object has no type or no shape");
}

static size_t shape_size(const struct layout *layout) {
    size_t size = 0;
    for (size_t i = 0; i < layout->rank; i++)
        size += wire_varint_size(layout->shape[i]);
    return size;
}

static void add_shape(struct string *out, uint32_t number, const struct layout *layout) {
    wire_add_length(out, number, shape_size(layout));
    for (size_t i = 0; i < layout->rank; i++)
        wire_write_varint(out, layout->shape[i]);
}

void tensor_add_head(struct string *out, uint32_t number, const struct layout *layout,
                     bool is_raw) {
    enum { SMALL_FIELDS = 5 }; /* Three tags, the type, and the shape's length. */
    wire_add_length(out, number,
                    SMALL_FIELDS + shape_size(layout) + wire_varint_size(layout->size) +
                        layout->size);
    wire_add_varint(out, Tensor_type, layout->type);
    add_shape(out, Tensor_shape, layout);
    wire_add_length(out, is_raw || layout->type == TENSOR_BYTES ? Tensor_data : Tensor_floats,
                    layout->size);
}

void object_info_add(struct string *out, const struct object_report *object,
                     const struct device_report *devices) {
    wire_add_bytes(out, ObjectInfo_name, text_of(object->name));
    wire_add_varint(out, ObjectInfo_type, object->layout.type);
    add_shape(out, ObjectInfo_shape, &object->layout);
    wire_add_varint(out, ObjectInfo_size_bytes, object->layout.size);
    wire_add_varint(out, ObjectInfo_pins, object->pins);
    for (size_t i = 0; i < ENGINE_MAX_DEVICES; i++)
        if (object->devices >> i & 1)
            wire_add_bytes(out, ObjectInfo_devices, text_of(devices[i].name));
    wire_add_varint(out, ObjectInfo_first_id, (uint64_t)object->first_id);
    wire_add_varint(out, ObjectInfo_pending, object->is_pending);
    wire_add_varint(out, ObjectInfo_code, object->status.code);
    wire_add_bytes(out, ObjectInfo_message, status_message(&object->status));
}

/* Devices are never removed, so the current list has every device that the report can name. */
void object_info_add_taking(struct string *out, struct engine *engine,
                            struct object_report *object) {
    struct device_report devices[ENGINE_MAX_DEVICES];
    engine_list_devices(engine, devices);
    object_info_add(out, object, devices);
    status_fini(&object->status);
}

void object_info_add_for_job(struct string *out, struct engine *engine, struct job *job) {
    struct object_report object;
    job_report(job, &object);
    object_info_add_taking(out, engine, &object);
}
