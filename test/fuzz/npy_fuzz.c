/* Fuzzes the .npy reader: the header, and then the values. */
#include "engine/memory/npy.h"
#include "test/fuzz/offline.h"
#include "test/fuzz/support/fuzz.h"

#include <stdlib.h>

void fuzz_set_up(void) {}

static size_t count_values(const struct npy_format *format) {
    const struct layout *layout = &format->layout;
    CHECK(layout->type == TENSOR_FLOAT32 && layout->rank <= LAYOUT_MAX_DIMENSIONS);
    CHECK(format->item_size == 2 || format->item_size == 4 || format->item_size == 8);
    size_t count = 1;
    for (size_t axis = 0; axis < layout->rank; axis++)
        count *= layout->shape[axis];
    CHECK(layout->size % sizeof(float) == 0 && layout->size / sizeof(float) == count);
    return count;
}

/* Reading over zeros and over ones gives the same only if every value is written. */
static void check_values(const struct npy *file) {
    size_t size = file->format.layout.size;
    void *zeros = calloc(1, size_max(size, 1)), *ones = malloc(size_max(size, 1));
    CHECK(zeros && ones);
    memset(ones, 0xff, size);
    CHECK(npy_read(file, zeros).code == RPC_OK && npy_read(file, ones).code == RPC_OK);
    CHECK(memcmp(zeros, ones, size) == 0);
    free(zeros);
    free(ones);
}

void fuzz_one(struct text input) {
    struct npy_format format;
    if (!fuzz_succeeded(npy_parse(input, &format), RPC_INVALID_ARGUMENT))
        return;
    CHECK(format.offset <= input.length);
    size_t rest = input.length - format.offset;
    bool is_whole =
        count_values(&format) == rest / format.item_size && rest % format.item_size == 0;
    offline_set_file("shard.npy", input);
    struct npy *file = NULL;
    CHECK(fuzz_succeeded(npy_open("shard.npy", &file), RPC_INVALID_ARGUMENT) == is_whole);
    if (file)
        check_values(file);
    npy_close(file);
}
