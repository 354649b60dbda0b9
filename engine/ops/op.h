/* An op is a check and a computation. It knows nothing of queues, memory or threads: all that it
 * needs is in its `op_call` (rule L10). To add one, write its file and a row in table.c. */
#pragma once

#include "engine/devices/driver.h"
#include "engine/devices/layout.h"

#include <semaphore.h>
#include <stdatomic.h>

enum { OP_MOST_INPUTS = 16, OP_LARGEST_BATCH = 256 };

struct operand {
    struct layout *layout;
    int64_t first_id;
    /* These are for `run`. */
    void *buffer;         /* On the device. */
    void *host;           /* In host memory, if the op `uses_host`. */
    _Atomic double *memo; /* An input's longest row, once a search has measured it; or zero. */
};

struct op_call {
    size_t input_count;
    struct operand inputs[OP_MOST_INPUTS], output;
    struct headers attributes;
    uint64_t argument; /* For the op to carry something from `plan` to `run`. */
    size_t cost; /* Roughly in nanoseconds. The cheapest run on the reactor, saving two wake-ups. */

    /* These are for `run`. */
    const struct driver *driver;
    void *context;
    struct op_call *next;     /* In a batch. */
    atomic_bool is_cancelled; /* Long work should look now and then, and give up. */
    sem_t cancellation;       /* Posted just after. */
};

struct op {
    const char *name;
    size_t least_inputs, most_inputs;
    const char *attribute; /* The one that it takes, or NULL. */

    /* It reads its inputs and writes its output in host memory, whatever the device. Only the first
     * `device_inputs` are then on the device as well. */
    bool uses_host;
    size_t device_inputs;
    /* Queued calls with the same first input run together, on one slot. The rest must be inline. */
    bool is_batched;

    /* Checks the inputs' layouts and the attribute, then sets the output's type and shape, and the
     * cost. Nothing has been allocated. It runs under the engine's lock, so it must be brief. */
    struct status (*plan)(struct op_call *call);
    struct status (*run)(struct op_call *call);
};

/* INVALID_ARGUMENT, with the names that there are, if Run has no such op. */
MUST_USE struct status op_find(struct text name, const struct op **out);

/* Checks the count of inputs and the attributes' names, then plans and measures the output. */
MUST_USE struct status op_plan(const struct op *op, struct op_call *call);

/* INVALID_ARGUMENT, as "WANTS, and got FLOAT32 [2] and BYTES [3]", for an op with two inputs. */
struct status op_misfit(const struct op_call *call, const char *wants);

extern const struct op add_op, delay_op, matmul_op, sha256_op;

/* Engine.Search. Its inputs are a matrix and a query, its argument is k, and its output is the
 * hits, best first. */
extern const struct op search_op;

struct hit {
    int64_t id;
    float score;
};
