/* The OpenCL driver, with CLBlast. It has a device opencl:N for each device of each platform. */
#include "engine/devices/driver.h"
#include "engine/devices/library.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <clblast_c.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

// clang-format off
#define OPENCL(X) \
    X(clGetPlatformIDs) X(clGetDeviceIDs) X(clGetDeviceInfo) X(clCreateContext) \
    X(clReleaseContext) X(clCreateCommandQueue) X(clReleaseCommandQueue) X(clFinish) \
    X(clCreateBuffer) X(clReleaseMemObject) X(clEnqueueWriteBuffer) X(clEnqueueReadBuffer) \
    X(clEnqueueFillBuffer) X(clCreateProgramWithSource) X(clBuildProgram) X(clReleaseProgram) \
    X(clCreateKernel) X(clSetKernelArg) X(clEnqueueNDRangeKernel) X(clReleaseKernel)
#define CLBLAST(X) X(CLBlastSgemm)
// clang-format on

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 32, GROUP_SIZE = 64 };

/* CLBlast pads each dimension of its scratch copies to a multiple of at most this. */
enum { PADDING = 128 };

struct opencl {
    OPENCL(LIBRARY_POINTER)
};

struct accelerator {
    struct opencl cl;
    struct {
        CLBLAST(LIBRARY_POINTER)
    } blast;
    cl_device_id id;
    size_t largest_buffer;
    cl_context context;
    cl_command_queue compute, transfer; /* Two, so that copies overlap with kernels. */
    cl_program program;
};

static const char *const kernels =
    "kernel void add(global const float *a, global const float *b, global float *sum, ulong n) {"
    "    size_t i = get_global_id(0);"
    "    if (i < n) sum[i] = a[i] + b[i];"
    "}";

static struct status to_status(const char *action, int error) {
    if (error == CL_SUCCESS)
        return (struct status){0};
    bool is_memory = error == CL_MEM_OBJECT_ALLOCATION_FAILURE || error == CL_OUT_OF_RESOURCES ||
                     error == CL_OUT_OF_HOST_MEMORY;
    return status_new(is_memory ? RPC_RESOURCE_EXHAUSTED : RPC_INTERNAL, "%s gave OpenCL error %d",
                      action, error);
}

static bool describe(const struct opencl *cl, cl_device_id id, struct device_info *info) {
    char name[1024] = "";
    cl_device_type type = 0;
    cl_ulong memory = 0, largest_buffer = 0;
    cl->clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    cl->clGetDeviceInfo(id, CL_DEVICE_TYPE, sizeof type, &type, NULL);
    cl->clGetDeviceInfo(id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof memory, &memory, NULL);
    cl->clGetDeviceInfo(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof largest_buffer, &largest_buffer,
                        NULL);
    /* CLBlast's kernels index a buffer's floats with an int. */
    largest_buffer = size_min(largest_buffer ? largest_buffer : SIZE_MAX, INT_MAX * sizeof(float));
    struct accelerator *self = malloc(sizeof *self);
    if (!self)
        return false;
    *self = (struct accelerator){.cl = *cl, .id = id, .largest_buffer = largest_buffer};
    *info = (struct device_info){.slots = 1,
                                 .memory = memory / 2,
                                 .largest_buffer = largest_buffer,
                                 .is_emulated = type & CL_DEVICE_TYPE_CPU,
                                 .context = self};
    snprintf(info->description, sizeof info->description, "%.*s",
             TEXT_ARGS(text_clip(text_of(name), sizeof info->description - 1)));
    return true;
}

static struct status opencl_discover(size_t cpus, struct device_info *found, size_t *count) {
    struct opencl cl;
    struct status status =
        library_load("libOpenCL.so.1", "ocl-icd-libopencl1", OPENCL(LIBRARY_NAME), &cl);
    if (status.code != RPC_OK)
        return status;
    size_t capacity = *count;
    *count = 0;
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    cl.clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count);
    for (size_t i = 0; i < size_min(platform_count, MAX_PLATFORMS); i++) {
        cl_device_id ids[MAX_DEVICES];
        cl_uint id_count = 0;
        cl.clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &id_count);
        for (size_t j = 0; j < size_min(id_count, MAX_DEVICES) && *count < capacity; j++)
            *count += describe(&cl, ids[j], &found[*count]);
    }
    return *count ? status
                  : status_new(RPC_FAILED_PRECONDITION,
                               "there is no OpenCL device; install the OpenCL driver of your GPU, "
                               "or the package pocl-opencl-icd");
}

static void release_handles(struct accelerator *self) {
    if (self->program)
        self->cl.clReleaseProgram(self->program);
    if (self->transfer)
        self->cl.clReleaseCommandQueue(self->transfer);
    if (self->compute)
        self->cl.clReleaseCommandQueue(self->compute);
    if (self->context)
        self->cl.clReleaseContext(self->context);
    *self = (struct accelerator){
        .cl = self->cl, .id = self->id, .largest_buffer = self->largest_buffer};
}

static struct status opencl_start(void *context) {
    struct accelerator *self = context;
    const struct opencl *cl = &self->cl;
    release_handles(self);
    struct status status =
        library_load("libclblast.so.1", "libclblast1", CLBLAST(LIBRARY_NAME), &self->blast);
    if (status.code != RPC_OK)
        return status;
    cl_int error;
    const char *source = kernels;
    self->context = cl->clCreateContext(NULL, 1, &self->id, NULL, NULL, &error);
    if (!error)
        self->compute = cl->clCreateCommandQueue(self->context, self->id, 0, &error);
    if (!error)
        self->transfer = cl->clCreateCommandQueue(self->context, self->id, 0, &error);
    if (!error)
        self->program = cl->clCreateProgramWithSource(self->context, 1, &source, NULL, &error);
    if (!error)
        error = cl->clBuildProgram(self->program, 1, &self->id, "", NULL, NULL);
    return to_status("setting it up", error);
}

static void opencl_close(void *context) {
    release_handles(context);
    free(context);
}

static void *opencl_allocate(void *context, size_t size) {
    const struct accelerator *self = context;
    if (size > self->largest_buffer)
        return NULL;
    return self->cl.clCreateBuffer(self->context, CL_MEM_READ_WRITE, size_max(size, 1), NULL, NULL);
}

static void opencl_release(void *context, void *buffer) {
    ((const struct accelerator *)context)->cl.clReleaseMemObject(buffer);
}

static struct status opencl_upload(void *context, void *buffer, const void *from, size_t size) {
    const struct accelerator *self = context;
    if (size == 0)
        return (struct status){0};
    return to_status("an upload", self->cl.clEnqueueWriteBuffer(self->transfer, buffer, CL_TRUE, 0,
                                                                size, from, 0, NULL, NULL));
}

static struct status opencl_download(void *context, void *buffer, void *to, size_t size) {
    const struct accelerator *self = context;
    if (size == 0)
        return (struct status){0};
    return to_status("a download", self->cl.clEnqueueReadBuffer(self->transfer, buffer, CL_TRUE, 0,
                                                                size, to, 0, NULL, NULL));
}

static struct status finish(const struct accelerator *self, const char *action, int error) {
    int late_error = self->cl.clFinish(self->compute); /* Part of the work may be under way. */
    return to_status(action, error ? error : late_error);
}

/* CLBlast 1.5 fills a global table on its first call, with no lock, so that call runs alone. */
static int enqueue_part(const struct accelerator *self, const struct product *whole,
                        const struct product *part, bool accumulates) {
    static pthread_mutex_t first_call = PTHREAD_MUTEX_INITIALIZER;
    static atomic_bool has_succeeded;
    bool needs_lock = !has_succeeded;
    if (needs_lock)
        pthread_mutex_lock(&first_call);
    struct matrix a = part->a, b = part->b, c = part->c;
    cl_command_queue queue = self->compute;
    int error =
        self->blast.CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeNo,
                                 whole->is_b_transposed ? CLBlastTransposeYes : CLBlastTransposeNo,
                                 part->m, part->n, part->k, 1, a.buffer, a.offset, whole->k,
                                 b.buffer, b.offset, whole->is_b_transposed ? whole->k : whole->n,
                                 accumulates, c.buffer, c.offset, whole->n, &queue, NULL);
    if (needs_lock) {
        has_succeeded = has_succeeded || !error;
        pthread_mutex_unlock(&first_call);
    }
    return error;
}

/* CLBlast may copy all three matrices, padded, into one scratch buffer. A product for which that
 * buffer would be too large is halved along its longest dimension, at most 93 levels deep. */
static int enqueue_product(const struct accelerator *self, const struct product *whole,
                           struct product part, bool accumulates) {
    size_t m = part.m + PADDING, n = part.n + PADDING, k = part.k + PADDING;
    size_t longest = size_max(part.k, size_max(part.m, part.n)), half = longest / 2;
    if (m * k + n * k + m * n <= self->largest_buffer / sizeof(float) || longest <= PADDING)
        return enqueue_part(self, whole, &part, accumulates);
    struct product rest = part;
    if (longest == part.m) {
        part.m = half;
        rest.m -= half;
        rest.a.offset += half * whole->k;
        rest.c.offset += half * whole->n;
    } else if (longest == part.n) {
        part.n = half;
        rest.n -= half;
        rest.b.offset += whole->is_b_transposed ? half * whole->k : half;
        rest.c.offset += half;
    } else {
        part.k = half;
        rest.k -= half;
        rest.a.offset += half;
        rest.b.offset += whole->is_b_transposed ? half : half * whole->n;
    }
    bool is_same_output = rest.c.offset == part.c.offset;
    int error = enqueue_product(self, whole, part, accumulates);
    return error ? error : enqueue_product(self, whole, rest, accumulates || is_same_output);
}

static struct status opencl_multiply(void *context, const struct product *product) {
    const struct accelerator *self = context;
    float zero = 0; /* Scaling the old contents by zero might keep a NaN. */
    int error = self->cl.clEnqueueFillBuffer(self->compute, product->c.buffer, &zero, sizeof zero,
                                             product->c.offset * sizeof zero,
                                             product->m * product->n * sizeof zero, 0, NULL, NULL);
    return finish(self, "a matrix product",
                  error ? error : enqueue_product(self, product, *product, false));
}

static struct status opencl_add(void *context, void *a, void *b, void *sum, size_t count) {
    const struct accelerator *self = context;
    const struct opencl *cl = &self->cl;
    cl_int error;
    /* A kernel holds its arguments, so workers cannot share one. */
    cl_kernel kernel = cl->clCreateKernel(self->program, "add", &error);
    void *buffers[] = {a, b, sum};
    cl_ulong length = count;
    for (cl_uint i = 0; i < LENGTH(buffers) && !error; i++)
        error = cl->clSetKernelArg(kernel, i, sizeof(void *), &buffers[i]);
    if (!error)
        error = cl->clSetKernelArg(kernel, LENGTH(buffers), sizeof length, &length);
    /* The group size is fixed, because PoCL compiles the kernel for each size. */
    size_t group = GROUP_SIZE, total = (count + group - 1) / group * group;
    if (!error)
        error = cl->clEnqueueNDRangeKernel(self->compute, kernel, 1, NULL, &total, &group, 0, NULL,
                                           NULL);
    struct status status = finish(self, "a sum", error);
    if (kernel)
        cl->clReleaseKernel(kernel);
    return status;
}

const struct driver opencl_driver = {.kind = "opencl",
                                     .discover = opencl_discover,
                                     .start = opencl_start,
                                     .close = opencl_close,
                                     .allocate = opencl_allocate,
                                     .release = opencl_release,
                                     .upload = opencl_upload,
                                     .download = opencl_download,
                                     .multiply = opencl_multiply,
                                     .add = opencl_add};
