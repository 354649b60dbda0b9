#include "engine/memory/npy.h"

#include "engine/devices/failure.h"
#include "rpc/base/file.h"
#include "rpc/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are kept in their wire form");

enum { BLOCK_SIZE = 1 << 20 };

static struct npy *npy_new(const char *path) {
    size_t size = strlen(path) + 1;
    struct npy *file = calloc(1, sizeof *file + size);
    if (file)
        memcpy(file->path, path, size);
    return file;
}

static size_t stored_size(const struct npy_format *format) {
    return format->layout.size / sizeof(float) * format->item_size;
}

static struct status check_size(const struct npy *file) {
    size_t size = file->format.offset + stored_size(&file->format);
    size_t file_size = (size_t)file->identity.st_size;
    if (file_size == size)
        return (struct status){0};
    if (file_size < size)
        return status_new(RPC_INVALID_ARGUMENT,
                          "it is truncated: its shape takes %zu bytes, and it has %zu", size,
                          file_size);
    char next[sizeof NPY_MAGIC] = "";
    if (file_read_at(file->fd, next, sizeof next - 1, size) > 0 && strcmp(next, NPY_MAGIC) == 0)
        return status_new(RPC_INVALID_ARGUMENT,
                          "it holds more than one array, as from several calls of numpy.save; join "
                          "them with numpy.concatenate, or save each to its own file");
    return status_new(RPC_INVALID_ARGUMENT,
                      "it has data after its array: its shape takes %zu bytes, and it has %zu",
                      size, file_size);
}

static struct status read_header(struct npy *file, char *block) {
    if (file->fd < 0 || fstat(file->fd, &file->identity) < 0)
        return status_new(RPC_INVALID_ARGUMENT, "%s", errno_text(errno));
    if (!S_ISREG(file->identity.st_mode))
        return status_new(RPC_INVALID_ARGUMENT, "it is not a regular file");
    ssize_t length = file_read_at(file->fd, block, BLOCK_SIZE, 0);
    if (length < 0)
        return status_new(RPC_INVALID_ARGUMENT, "%s", errno_text(errno));
    struct status status = npy_parse((struct text){block, (size_t)length}, &file->format);
    return status.code == RPC_OK ? check_size(file) : status;
}

struct status npy_open(const char *path, struct npy **out) {
    char *block = malloc(BLOCK_SIZE);
    struct npy *file = block ? npy_new(path) : NULL;
    if (file) /* Without O_NONBLOCK, a FIFO would wait for a writer. */
        file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct status status = file ? read_header(file, block) : failure_of_memory(BLOCK_SIZE);
    free(block);
    if (status.code == RPC_OK)
        *out = file;
    else
        npy_close(file);
    return status;
}

struct npy *npy_duplicate(const struct npy *file) {
    struct npy *copy = npy_new(file->path);
    if (!copy)
        return NULL;
    *copy = *file;
    copy->fd = fcntl(file->fd, F_DUPFD_CLOEXEC, 0);
    if (copy->fd >= 0)
        return copy;
    free(copy);
    return NULL;
}

void npy_close(struct npy *file) {
    if (file && file->fd >= 0)
        close(file->fd);
    free(file);
}

static float from_half(unsigned bits) {
    unsigned exponent = bits >> 10 & 31, fraction = bits & 1023;
    float magnitude = exponent == 0 ? (float)fraction * 0x1p-24F
                      : exponent < 31
                          ? (float)(fraction | 1024) * 0x1p-25F * (float)(1U << exponent)
                      : fraction ? NAN
                                 : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static float from_item(const struct npy_format *format, const char *item) {
    uint64_t bits;
    double wide;
    float single;
    memcpy(&bits, item, sizeof bits); /* The block is padded for this read. */
    if (format->is_big_endian)
        bits = __builtin_bswap64(bits) >> (64 - 8 * format->item_size);
    memcpy(&wide, &bits, sizeof wide);
    memcpy(&single, &bits, sizeof single);
    return format->item_size == sizeof wide     ? (float)wide
           : format->item_size == sizeof single ? single
                                                : from_half(bits & 0xffff);
}

/* Where the file's next value belongs in the row-major output. */
struct cursor {
    size_t at;
    size_t index[LAYOUT_MAX_DIMENSIONS], strides[LAYOUT_MAX_DIMENSIONS];
};

static void step_first_axis_fastest(struct cursor *cursor, const struct layout *layout) {
    for (size_t axis = 0; axis < layout->rank; axis++) {
        cursor->at += cursor->strides[axis];
        if (++cursor->index[axis] < layout->shape[axis])
            return;
        cursor->at -= cursor->strides[axis] * layout->shape[axis];
        cursor->index[axis] = 0;
    }
}

/* Reads and converts the values, and returns as file_read_at does. */
static ssize_t convert(const struct npy *file, char *block, float *out) {
    const struct npy_format *format = &file->format;
    struct cursor cursor = {0};
    for (size_t axis = format->layout.rank, stride = 1; axis-- > 0;) {
        cursor.strides[axis] = stride;
        stride *= format->layout.shape[axis];
    }
    size_t done = 0;
    for (size_t part; (part = size_min(BLOCK_SIZE, stored_size(format) - done)); done += part) {
        ssize_t length = file_read_at(file->fd, block, part, format->offset + done);
        if (length < (ssize_t)part)
            return length < 0 ? length : (ssize_t)done;
        for (size_t i = 0; i < part; i += format->item_size) {
            out[cursor.at] = from_item(format, block + i);
            if (format->is_fortran)
                step_first_axis_fastest(&cursor, &format->layout);
            else
                cursor.at++;
        }
    }
    return (ssize_t)done;
}

struct status npy_read(const struct npy *file, float *out) {
    const struct npy_format *format = &file->format;
    bool is_plain =
        format->item_size == sizeof(float) && !format->is_big_endian && !format->is_fortran;
    char *block = is_plain ? NULL : calloc(1, BLOCK_SIZE + sizeof(uint64_t));
    if (!is_plain && !block)
        return failure_of_memory(BLOCK_SIZE);
    ssize_t length = is_plain ? file_read_at(file->fd, out, stored_size(format), format->offset)
                              : convert(file, block, out);
    struct stat now;
    struct status status = {0};
    if (length < 0 || fstat(file->fd, &now) < 0)
        status = status_new(RPC_FAILED_PRECONDITION, "cannot read %s: %s", file->path,
                            errno_text(errno));
    else if ((size_t)length < stored_size(format) || !file_is_same(&file->identity, &now))
        status =
            status_new(RPC_FAILED_PRECONDITION,
                       "%s was %s after it was opened; reload the gateway to read it afresh",
                       file->path, now.st_size < file->identity.st_size ? "truncated" : "changed");
    free(block);
    return status;
}
