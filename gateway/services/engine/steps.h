/* A call whose every message is a step of an executor, and is answered in its turn. Enqueue takes a
 * stream of them, and Run, Search, ListDevices, Copy and Get take one. */
#pragma once

#include "engine/executor.h"
#include "gateway/services/engine/call.h"

/* A step, and what its answer needs. */
struct item {
    struct step step;
    size_t size; /* Of its message. */
    bool is_raw;
    struct text name, source; /* Of a copy, in the message. */
};

/* One message of an answer. */
struct answer {
    struct string start;
    struct text rest; /* Lent by the step. */
    size_t progress;  /* For an answer of several messages. Zero at the first. */
    bool has_more;
};

struct method {
    bool is_stream; /* Failed steps are answered too, rather than ending the call. */
    /* On any thread. Sets the step's kind and makes its job, or leaves that NULL if memory runs
     * out. A mistake in the message is the job's failure. */
    void (*read)(struct engine_call *call, struct item *item);
    /* On any thread. */
    void (*answer)(struct engine_call *call, const struct item *item, struct answer *out);
    bool lends_object;   /* Its answer pins an object until it has been read. */
    bool encodes_output; /* `answer` goes over the output, where others only lend it. */
};

/* NULL when memory runs out. */
struct call *steps_new(const struct method *method, const struct destination *destination,
                       const struct request *request, struct caller *caller);

/* Reads a CopyRequest into an item. */
void item_read_copy(struct engine_call *call, struct item *item, struct text message);
/* Makes the item a step that fails with `status`, which it takes. */
void item_refuse(struct engine_call *call, struct item *item, struct status status);
