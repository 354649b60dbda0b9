/* Reads and writes the Tensor and ObjectInfo messages of engine.proto. Safe on any thread. */
#pragma once

#include "engine/scheduler/job.h"
#include "generated/field_numbers.h"
#include "rpc/protobuf/request_reader.h"

/* Returns the byte size of a repeated float field, packed or not. Copies it unless `to` is NULL. */
size_t floats_copy(struct text message, uint32_t number, void *to);

/* A Tensor whose values are still in its message. */
struct tensor {
    struct layout layout; /* As given, or as the values imply. Its size is not set yet. */
    struct text message;
    struct text data; /* Empty if the values are in `floats`. */
    size_t size;      /* Of the values, in bytes. */
};

MUST_USE struct status tensor_read(struct text message, struct tensor *out);
void tensor_copy_values(const struct tensor *tensor, void *to);

/* Adds a Tensor as field `number`, without its values. The caller must add them next. */
void tensor_add_head(struct string *out, uint32_t number, const struct layout *layout, bool is_raw);

/* Adds the fields of an ObjectInfo. */
void object_info_add(struct string *out, const struct object_report *object,
                     const struct device_report *devices);
/* Calls object_info_add with the engine's devices, and then frees the report's status. */
void object_info_add_taking(struct string *out, struct engine *engine,
                            struct object_report *object);
/* Adds the ObjectInfo fields of the object that a job reads or stores. */
void object_info_add_for_job(struct string *out, struct engine *engine, struct job *job);
/* Reads the type, shape and first_id of an ObjectInfo. */
MUST_USE struct status object_info_read(struct text message, struct layout *layout,
                                        int64_t *first_id);
