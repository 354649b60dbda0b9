#include "engine/devices/driver.h"
#include "engine/devices/failure.h"

/* Small whole numbers, so that every order of summing gives the same floats. */
enum { SIDE = 5, COUNT = SIDE * SIDE };
enum trial { TRIAL_SUM, TRIAL_PRODUCT, TRIAL_TRANSPOSED, TRIAL_COUNT };

struct bench {
    const struct driver *driver;
    void *context;
    float a[COUNT], b[COUNT];
    void *buffers[3];
};

static float expected(const struct bench *bench, enum trial trial, size_t at) {
    if (trial == TRIAL_SUM)
        return bench->a[at] + bench->b[at];
    size_t row = at / SIDE, column = at % SIDE;
    float sum = 0;
    for (size_t i = 0; i < SIDE; i++)
        sum += bench->a[row * SIDE + i] *
               bench->b[trial == TRIAL_TRANSPOSED ? column * SIDE + i : i * SIDE + column];
    return sum;
}

static struct status try(const struct bench *bench, enum trial trial) {
    const struct driver *driver = bench->driver;
    void *a = bench->buffers[0], *b = bench->buffers[1], *c = bench->buffers[2];
    struct product product = {SIDE, SIDE, SIDE, {a, 0}, {b, 0}, {c, 0}, trial == TRIAL_TRANSPOSED};
    struct status status = trial == TRIAL_SUM ? driver->add(bench->context, a, b, c, COUNT)
                                              : driver->multiply(bench->context, &product);
    float result[COUNT];
    if (status.code == RPC_OK)
        status = driver->download(bench->context, c, result, sizeof result);
    for (size_t i = 0; i < COUNT && status.code == RPC_OK; i++)
        if (result[i] != expected(bench, trial, i))
            status = status_new(RPC_FAILED_PRECONDITION, "its self-test gave %g for %g", result[i],
                                expected(bench, trial, i));
    return status;
}

struct status driver_test(const struct driver *driver, void *context) {
    struct bench bench = {.driver = driver, .context = context};
    for (int i = 0; i < COUNT; i++) {
        bench.a[i] = (float)(i - 7);
        bench.b[i] = (float)(i * i % 11);
    }
    struct status status = {0};
    for (size_t i = 0; i < LENGTH(bench.buffers) && status.code == RPC_OK; i++) {
        bench.buffers[i] = driver->allocate(context, sizeof bench.a);
        status = bench.buffers[i] ? driver->upload(context, bench.buffers[i], i ? bench.b : bench.a,
                                                   sizeof bench.a)
                                  : failure_of_memory(sizeof bench.a);
    }
    for (enum trial trial = 0; trial < TRIAL_COUNT && status.code == RPC_OK; trial++)
        status = try(&bench, trial);
    for (size_t i = 0; i < LENGTH(bench.buffers) && bench.buffers[i]; i++)
        driver->release(context, bench.buffers[i]);
    return status;
}
