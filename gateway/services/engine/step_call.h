/* A call that runs each request message as a step of an executor, and replies to the steps in
 * order. Enqueue takes a stream of messages. Run, Search, ListDevices, Copy and Get take one. */
#pragma once

#include "engine/executor.h"
#include "gateway/services/engine/call.h"

/* A step, with what else was parsed from its request message. */
struct parsed_step {
    struct step step;
    size_t size; /* Of the request message. */
    bool is_raw;
    struct text name, source; /* Of a copy. They point into the request message. */
};

/* One reply message: `start` followed by `rest`. */
struct step_reply {
    struct string start;
    struct text rest; /* Borrowed from the step's job. */
    size_t offset;    /* For a reply of several messages. It starts at zero. */
    bool has_more;
};

struct step_method {
    bool is_stream; /* In a stream, a failed step gets a reply and does not end the call. */
    /* Runs on any thread. Sets the step's kind and creates its job, which stays NULL if memory runs
     * out. An invalid message makes the job fail. */
    void (*read)(struct engine_call *call, struct parsed_step *parsed, struct text message);
    /* Runs on any thread. Writes the next reply message of a finished step. */
    void (*write)(struct engine_call *call, const struct parsed_step *parsed,
                  struct step_reply *out);
    bool pins_object;    /* The reply pins an object until the client has read it. */
    bool encodes_output; /* `write` encodes the job's output instead of borrowing it. */
};

/* Returns NULL when memory runs out. */
struct call *step_call_new(const struct step_method *method, const struct destination *destination,
                           const struct request *request, struct caller *caller);

/* Parses a CopyRequest. */
void read_copy_step(struct engine_call *call, struct parsed_step *parsed, struct text message);
/* Makes the step fail with `status`. Takes ownership of `status`. */
void refuse_step(struct engine_call *call, struct parsed_step *parsed, struct status status);
