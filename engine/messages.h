/* The wire forms of engine.proto's Tensor and ObjectInfo. Any thread may call these. */
#pragma once

#include "engine/scheduler/job.h"
#include "generated/field_numbers.h"
#include "rpc/protobuf/wire.h"

enum { GET_NAME = GetRequest_name, GOT_INFO = GetResponse_info, GOT_DATA = GetResponse_data };

/* INVALID_ARGUMENT if the reader has failed. */
struct status message_outcome(const struct wire_reader *reader);

/* As wire_next, but it fails the reader if a field whose number has its bit in `strings` is not
 * UTF-8: such text is quoted in messages that other callers may be shown. */
MUST_USE bool message_next(struct wire_reader *reader, struct wire_field *field, unsigned strings);

/* Finds the last string or bytes field with that number, in a message that must be sound. */
MUST_USE struct status message_find_bytes(struct text message, uint32_t number, struct text *out);

/* Copies the floats of a repeated field, packed or not, unless `to` is NULL. Returns their size. */
size_t floats_copy(struct text message, uint32_t number, void *to);

/* A Tensor whose values are still in its message. */
struct tensor {
    struct layout layout; /* As given, or as the values imply. Not yet measured. */
    struct text message;
    struct text data; /* Empty if the values are in `floats`. */
    size_t size;      /* Of the values, in bytes. */
};

MUST_USE struct status tensor_read(struct text message, struct tensor *out);
void tensor_copy_values(const struct tensor *tensor, void *to);

/* Adds a Tensor as that field, up to where its values begin. They must follow. */
void tensor_add_head(struct string *out, uint32_t number, const struct layout *layout, bool is_raw);

/* Adds the fields of an ObjectInfo. */
void object_info_add(struct string *out, const struct object_report *object,
                     const struct device_report *devices);
/* The same, with the engine's devices. It frees the report's status. */
void object_info_add_taking(struct string *out, struct engine *engine,
                            struct object_report *object);
/* The same, for the object that a job reads or stores. */
void object_info_add_of_job(struct string *out, struct engine *engine, struct job *job);
/* Reads the type, shape and first_id of an ObjectInfo. */
MUST_USE struct status object_info_read(struct text message, struct layout *layout,
                                        int64_t *first_id);
