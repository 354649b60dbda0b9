#include "test/fuzz/support/plain_driver.h"

static struct status discover(size_t cpus, struct device_info *found, size_t *count) {
    *found = (struct device_info){.description = "plain loops", .slots = 1, .memory = 256 << 10};
    *count = 1;
    return (struct status){0};
}

static struct status start(void *context) {
    return (struct status){0};
}

static float *floats_of(struct matrix matrix) {
    return (float *)matrix.buffer + matrix.offset;
}

static struct status multiply(void *context, const struct product *product) {
    size_t m = product->m, n = product->n, k = product->k;
    CHECK(m && n && k);
    const float *a = floats_of(product->a), *b = floats_of(product->b);
    for (size_t row = 0; row < m; row++) {
        for (size_t column = 0; column < n; column++) {
            float sum = 0;
            for (size_t i = 0; i < k; i++)
                sum +=
                    a[row * k + i] * b[product->is_b_transposed ? column * k + i : i * n + column];
            floats_of(product->c)[row * n + column] = sum;
        }
    }
    return (struct status){0};
}

const struct driver *const *plain_drivers(void) {
    static struct driver plain;
    static const struct driver *const drivers[] = {&plain, NULL};
    plain = cpu_driver;
    plain.discover = discover;
    plain.start = start;
    plain.enter = NULL;
    plain.multiply = multiply;
    return drivers;
}
