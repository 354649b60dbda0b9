/* The interface to one kind of local device. Every function may block, so the engine calls them
 * from its pools, on several threads at once. Only the host's cheapest ops run on a reactor. */
#pragma once

#include "rpc/call/status.h"

/* What discovery learns about a device. */
struct device_info {
    char description[160];
    size_t slots, memory;  /* The defaults for a device that is not tuned. */
    size_t largest_buffer; /* In bytes. Zero if only the device's memory limits a buffer. */
    bool is_emulated;      /* An accelerator that is really the CPU. */
    void *context;         /* The first argument of the driver's functions. Freed by `close`. */
};

/* A row-major matrix of floats, `offset` floats into one of the device's buffers. */
struct matrix {
    void *buffer;
    size_t offset;
};

/* c[m, n] = a[m, k] × b[k, n], or × the transpose of b[n, k]. Dimensions are 1 to INT_MAX. */
struct product {
    size_t m, n, k;
    struct matrix a, b, c;
    bool is_b_transposed;
};

struct driver {
    const char *kind; /* The devices are named "KIND:0", "KIND:1" and so on. */
    bool is_host;     /* Buffers are pointers from malloc, and can be allocated before `start`. */

    /* Finds from one to `*count` devices, or fails. The process may keep `cpus` CPUs busy. */
    struct status (*discover)(size_t cpus, struct device_info *found, size_t *count);
    /* Loads libraries and makes queues, on first use. May be called again after a failure. */
    struct status (*start)(void *context);
    /* Optional. Runs on each new thread of the device. */
    struct status (*enter)(void *context);
    void (*close)(void *context);

    /* `size` may be zero. NULL when memory runs out. */
    void *(*allocate)(void *context, size_t size);
    void (*release)(void *context, void *buffer);

    /* These return when the work is complete. */
    struct status (*upload)(void *context, void *buffer, const void *from, size_t size);
    struct status (*download)(void *context, void *buffer, void *to, size_t size);
    struct status (*multiply)(void *context, const struct product *product);
    struct status (*add)(void *context, void *a, void *b, void *sum, size_t count);
};

extern const struct driver cpu_driver, opencl_driver;

/* Fails unless a started device's arithmetic agrees with plain loops on the CPU. */
MUST_USE struct status driver_test(const struct driver *driver, void *context);
