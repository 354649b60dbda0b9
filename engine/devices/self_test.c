/* Checks a device's arithmetic when it starts. */
#include "engine/devices/driver.h"
#include "engine/devices/failure.h"

/* The inputs are small whole numbers, so every order of summing gives the same floats. */
enum { SIDE = 5, COUNT = SIDE * SIDE };
enum trial { TRIAL_SUM, TRIAL_PRODUCT, TRIAL_TRANSPOSED, TRIAL_COUNT };

struct self_test {
    const struct driver *driver;
    void *context;
    float a[COUNT], b[COUNT];
    void *buffers[3];
};

static float expected(const struct self_test *test, enum trial trial, size_t at) {
    if (trial == TRIAL_SUM)
        return test->a[at] + test->b[at];
    size_t row = at / SIDE, column = at % SIDE;
    float sum = 0;
    for (size_t i = 0; i < SIDE; i++)
        sum += test->a[row * SIDE + i] *
               test->b[trial == TRIAL_TRANSPOSED ? column * SIDE + i : i * SIDE + column];
    return sum;
}

static struct status run_trial(const struct self_test *test, enum trial trial) {
    const struct driver *driver = test->driver;
    void *a = test->buffers[0], *b = test->buffers[1], *c = test->buffers[2];
    struct product product = {SIDE, SIDE, SIDE, {a, 0}, {b, 0}, {c, 0}, trial == TRIAL_TRANSPOSED};
    struct status status = trial == TRIAL_SUM ? driver->add(test->context, a, b, c, COUNT)
                                              : driver->multiply(test->context, &product);
    float result[COUNT];
    if (status.code == RPC_OK)
        status = driver->download(test->context, c, result, sizeof result);
    for (size_t i = 0; i < COUNT && status.code == RPC_OK; i++)
        if (result[i] != expected(test, trial, i))
            status = status_new(RPC_FAILED_PRECONDITION, "its self-test gave %g for %g", result[i],
                                expected(test, trial, i));
    return status;
}

struct status driver_test(const struct driver *driver, void *context) {
    struct self_test test = {.driver = driver, .context = context};
    for (int i = 0; i < COUNT; i++) {
        test.a[i] = (float)(i - 7);
        test.b[i] = (float)(i * i % 11);
    }
    struct status status = {0};
    for (size_t i = 0; i < LENGTH(test.buffers) && status.code == RPC_OK; i++) {
        test.buffers[i] = driver->allocate(context, sizeof test.a);
        status = test.buffers[i]
                     ? driver->upload(context, test.buffers[i], i ? test.b : test.a, sizeof test.a)
                     : failure_of_memory(sizeof test.a);
    }
    for (enum trial trial = 0; trial < TRIAL_COUNT && status.code == RPC_OK; trial++)
        status = run_trial(&test, trial);
    for (size_t i = 0; i < LENGTH(test.buffers) && test.buffers[i]; i++)
        driver->release(context, test.buffers[i]);
    return status;
}
