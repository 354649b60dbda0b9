/* An op checks its inputs and computes its outputs. It knows nothing of queues, memory or threads:
 * all that it needs is in its `op_call` (rule L10).
 *
 * To add an op, write one new file in this folder and add its row to the table in table.c. */
#pragma once

#include "engine/devices/driver.h"
#include "engine/devices/layout.h"
#include "rpc/base/string.h"

#include <semaphore.h>
#include <stdatomic.h>

enum { OP_MAX_INPUTS = 16, OP_MAX_OUTPUTS = 8, OP_LARGEST_BATCH = 256 };

struct operand {
    struct layout *layout;
    int64_t first_id;
    /* The rest is for `run`. */
    void *buffer;         /* The values on the device, or a loadable's state. */
    void *host;           /* The values in host memory, if the op `uses_host`. */
    _Atomic double *memo; /* Where a search caches the length of an input's longest row, or zero. */
};

struct op_call {
    size_t input_count, output_count;
    struct headers attributes;
    uint64_t argument; /* From job_set_op. `plan` may change it, to pass a value to `run`. */
    size_t cost;       /* Roughly in nanoseconds. The cheapest calls run on the reactor. */
    void *payload;     /* From job_set_payload, or NULL. */
    /* A batch takes calls while the sum of their `batch_size` is within its `largest_batch`. */
    size_t batch_size, largest_batch;

    /* These are for `run`. */
    const struct driver *driver;
    void *context;                      /* The first argument of the driver's functions. */
    size_t device_memory, device_slots; /* The device's limits. Set only in a batch's first call. */
    struct op_call *next;               /* The next call of a batch, or NULL. */
    atomic_bool is_cancelled;           /* Long work should check this now and then, and stop. */
    sem_t cancellation;                 /* Posted just after `is_cancelled` is set. */
    struct status status;               /* `run` may set this, to fail one call of a batch. */
    struct string result;               /* `run` may add an output whose size `plan` cannot know. */

    struct operand inputs[OP_MAX_INPUTS], outputs[OP_MAX_OUTPUTS]; /* Last: see job_new. */
};

struct op {
    const char *name;
    size_t min_inputs, max_inputs;
    const char *attributes; /* The names that it accepts, as in "width, height". May be NULL. */

    /* The op reads its inputs and writes its outputs in host memory, whatever the device. Only the
     * first `device_inputs` inputs are then on the device as well. */
    bool uses_host;
    size_t device_inputs;

    /* Checks the inputs' layouts and the attributes. Sets the cost, `output_count` unless it is 1,
     * and every field of each output's layout, which starts uninitialised. Runs under the engine
     * lock, so it must be brief. */
    struct status (*plan)(struct op_call *call);
    /* Optional. Whether `next` may join the batch that begins with `first`, and run on its slot.
     * Both calls are planned, and have the same op, priority and first input. Their other inputs
     * are inline. Runs under the engine lock, and must have no side effects. */
    bool (*can_batch)(const struct op_call *first, const struct op_call *next);
    bool lingers; /* A batch may wait briefly for the clients of the batch before it. */
    /* Fills the outputs of every call in the batch. An error fails them all. */
    struct status (*run)(struct op_call *call);
    /* Optional, for work that cannot poll `is_cancelled`. Runs under the engine lock just after
     * that is set, which may be before, during or after `run`. */
    void (*interrupt)(struct op_call *call);
};

/* Finds a row of the table, or returns INVALID_ARGUMENT with a list of the ops. */
MUST_USE struct status op_find(struct text name, const struct op **out);

/* Checks the number of inputs and the attributes' names, calls `plan`, and measures the outputs. It
 * points the outputs at `layouts`. */
MUST_USE struct status op_plan(const struct op *op, struct op_call *call,
                               struct layout layouts[OP_MAX_OUTPUTS]);

/* For an op with two inputs: INVALID_ARGUMENT, as "RULE, and got FLOAT32 [2] and BYTES [3]". */
struct status op_input_error(const struct op_call *call, const char *rule);

/* Implements Engine.Search, so it is not in the table. Its inputs are a matrix and a query, its
 * argument is k, and its output is an array of hits, best first. */
extern const struct op search_op;

struct hit {
    int64_t id;
    float score;
};
