/* Finds the k rows of a matrix with the largest inner product with a query.
 *
 * A batch of queries is multiplied by a block of rows at a time, so that the scores stay in cache.
 * That product's rounding depends on the device, the batch and the row's place in the block, so it
 * is only a filter. A row within the rounding error of the best k so far is scored again, in double
 * precision and in a fixed order. The hits therefore have the same bits everywhere. */
#include "engine/devices/failure.h"
#include "engine/ops/op.h"

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

/* A host block fits a core's cache. An accelerator's is large enough to be worth a launch. */
enum { HOST_BLOCK_ROWS = 512, ACCELERATOR_BLOCK_SCORES = 1 << 20, STRIDE = 32 };

typedef float floats __attribute__((vector_size(16)));
typedef int mask __attribute__((vector_size(16)));

struct query {
    const float *vector;
    struct hit *hits; /* A heap with the worst on top, until it is sorted. */
    size_t count, k;
    double margin; /* The most by which the product's score of a row can be off. */
    float cutoff;  /* A row that the product scores below this cannot be a hit. */
};

struct batch {
    const struct op_call *first;
    const float *matrix;
    size_t rows, width, count, block_rows;
    struct query queries[OP_LARGEST_BATCH];
    float *vectors, *scores;              /* In host memory. */
    void *device_vectors, *device_scores; /* On a host device, these equal the two above. */
};

static struct status plan(struct op_call *call) {
    const struct layout *matrix = call->inputs[0].layout, *query = call->inputs[1].layout;
    if (matrix->type != TENSOR_FLOAT32 || matrix->rank != 2 || matrix->shape[1] == 0 ||
        matrix->shape[1] > INT_MAX || matrix->shape[1] != query->shape[0])
        return op_input_error(call,
                              "a search takes an object of FLOAT32 [n, d] and a query of [d]");
    if (call->argument == 0)
        return status_new(RPC_INVALID_ARGUMENT, "a search takes a k of 1 or more");
    if (matrix->shape[0] && call->inputs[0].first_id > INT64_MAX - (int64_t)(matrix->shape[0] - 1))
        return status_new(RPC_INVALID_ARGUMENT, "the object's first_id plus its rows overflows");
    size_t k = size_min(call->argument, matrix->shape[0]);
    *call->outputs[0].layout =
        (struct layout){TENSOR_BYTES, .rank = 2, .shape = {k, sizeof(struct hit)}};
    call->cost = SIZE_MAX;
    return (struct status){0};
}

/* Queries with different values of k can share a product. */
static bool can_batch(const struct op_call *first, const struct op_call *next) {
    return true;
}

static double dot(const float *a, const float *b, size_t width) {
    double sums[4] = {0};
    size_t i = 0;
    for (; i + 4 <= width; i += 4)
        for (size_t lane = 0; lane < 4; lane++)
            sums[lane] += (double)a[i + lane] * b[i + lane];
    for (; i < width; i++)
        sums[0] += (double)a[i] * b[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Ranking. */

static bool ranks_before(struct hit a, struct hit b) {
    bool is_a_nan = isnan(a.score), is_b_nan = isnan(b.score);
    if (is_a_nan != is_b_nan)
        return is_b_nan;
    return a.score == b.score || is_a_nan ? a.id < b.id : a.score > b.score;
}

static void replace_top(struct hit *heap, size_t count, struct hit hit) {
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && ranks_before(heap[child], heap[child + 1]);
        if (ranks_before(heap[child], hit))
            break;
        heap[at] = heap[child];
    }
    heap[at] = hit;
}

static void add_hit(struct query *query, struct hit hit) {
    struct hit *heap = query->hits;
    if (query->count < query->k) {
        size_t at = query->count++;
        for (; at && ranks_before(heap[(at - 1) / 2], hit); at = (at - 1) / 2)
            heap[at] = heap[(at - 1) / 2];
        heap[at] = hit;
    } else if (ranks_before(hit, heap[0])) {
        replace_top(heap, query->count, hit);
    }
    if (query->count == query->k && isfinite(heap[0].score) && isfinite(query->margin))
        query->cutoff = (float)(heap[0].score - query->margin);
}

static void sort_hits(struct query *query) {
    for (size_t count = query->count; count-- > 1;) {
        struct hit worst = query->hits[0];
        replace_top(query->hits, count, query->hits[count]);
        query->hits[count] = worst;
    }
}

/* Filtering. */

static bool are_all_below(const float *scores, float cutoff) {
    mask all = {-1, -1, -1, -1};
#pragma GCC unroll 8
    for (size_t i = 0; i < STRIDE; i += 4) {
        floats four;
        memcpy(&four, scores + i, sizeof four);
        all &= four < cutoff;
    }
    uint64_t halves[2];
    memcpy(halves, &all, sizeof halves);
    return (halves[0] & halves[1]) == UINT64_MAX;
}

static void filter_block(const struct batch *batch, struct query *query, const float *scores,
                         size_t first_row, size_t count) {
    for (size_t start = 0; start < count; start += STRIDE) {
        if (start + STRIDE <= count && are_all_below(scores + start, query->cutoff))
            continue;
        for (size_t i = start; i < size_min(start + STRIDE, count); i++) {
            if (scores[i] < query->cutoff)
                continue;
            size_t row = first_row + i;
            double score = dot(query->vector, batch->matrix + row * batch->width, batch->width);
            add_hit(query,
                    (struct hit){batch->first->inputs[0].first_id + (int64_t)row, (float)score});
        }
    }
}

/* Skips rows that are not finite, because the product scores those as `dot` does. */
static double longest_row(const struct batch *batch) {
    _Atomic double *memo = batch->first->inputs[0].memo;
    if (*memo > 0)
        return *memo;
    double most = DBL_MIN;
    for (size_t i = 0; i < batch->rows; i++) {
        const float *row = batch->matrix + i * batch->width;
        double square = dot(row, row, batch->width);
        if (isfinite(square) && square > most)
            most = square;
    }
    *memo = sqrt(most);
    return sqrt(most);
}

/* Any order of summing d products errs by under d·ε·|q|·|row|, unless it overflows. The second term
 * is for devices that flush subnormal numbers to zero. */
static double margin_of(const float *vector, size_t width, double row_length) {
    double length = sqrt(dot(vector, vector, width)), steps = (double)width + 4;
    if (!(length * row_length < FLT_MAX / 4))
        return INFINITY;
    return steps * (FLT_EPSILON * length * row_length + FLT_MIN * (2 + length + row_length));
}

/* The batch. */

static struct status batch_init(struct batch *batch, const struct op_call *first) {
    const struct driver *driver = first->driver;
    double row_length = longest_row(batch);
    for (const struct op_call *call = first; call; call = call->next)
        batch->queries[batch->count++] =
            (struct query){.vector = call->inputs[1].host,
                           .hits = call->outputs[0].host,
                           .k = call->outputs[0].layout->shape[0],
                           .margin = margin_of(call->inputs[1].host, batch->width, row_length),
                           .cutoff = -INFINITY};
    batch->block_rows = size_min(
        batch->rows, driver->is_host ? HOST_BLOCK_ROWS : ACCELERATOR_BLOCK_SCORES / batch->count);
    size_t vector_size = batch->width * sizeof(float), vectors_size = batch->count * vector_size;
    size_t scores_size = batch->count * batch->block_rows * sizeof(float);
    CHECK(vectors_size && scores_size);
    batch->device_vectors = batch->vectors = malloc(vectors_size);
    batch->device_scores = batch->scores = malloc(scores_size);
    if (!driver->is_host) {
        batch->device_vectors = driver->allocate(first->context, vectors_size);
        batch->device_scores = driver->allocate(first->context, scores_size);
    }
    if (!batch->vectors || !batch->scores || !batch->device_vectors || !batch->device_scores)
        return failure_of_memory(vectors_size + scores_size);
    for (size_t i = 0; i < batch->count; i++)
        memcpy(batch->vectors + i * batch->width, batch->queries[i].vector, vector_size);
    return driver->is_host ? (struct status){0}
                           : driver->upload(first->context, batch->device_vectors, batch->vectors,
                                            vectors_size);
}

static void batch_fini(struct batch *batch) {
    const struct driver *driver = batch->first->driver;
    if (!driver->is_host && batch->device_vectors)
        driver->release(batch->first->context, batch->device_vectors);
    if (!driver->is_host && batch->device_scores)
        driver->release(batch->first->context, batch->device_scores);
    free(batch->vectors);
    free(batch->scores);
}

static struct status search_block(struct batch *batch, size_t first_row) {
    const struct op_call *call = batch->first;
    size_t rows = size_min(batch->block_rows, batch->rows - first_row);
    struct product product = {.m = batch->count,
                              .n = rows,
                              .k = batch->width,
                              .a.buffer = batch->device_vectors,
                              .b = {call->inputs[0].buffer, first_row * batch->width},
                              .c.buffer = batch->device_scores,
                              .is_b_transposed = true};
    struct status status = call->driver->multiply(call->context, &product);
    if (status.code == RPC_OK && !call->driver->is_host)
        status = call->driver->download(call->context, batch->device_scores, batch->scores,
                                        batch->count * rows * sizeof(float));
    for (size_t i = 0; i < batch->count && status.code == RPC_OK; i++)
        filter_block(batch, &batch->queries[i], batch->scores + i * rows, first_row, rows);
    return status;
}

static bool is_wanted(const struct op_call *call) {
    while (call && call->is_cancelled)
        call = call->next;
    return call != NULL;
}

static struct status run(struct op_call *call) {
    const struct operand *matrix = &call->inputs[0];
    if (matrix->layout->size == 0)
        return (struct status){0};
    struct batch batch = {.first = call,
                          .matrix = matrix->host,
                          .rows = matrix->layout->shape[0],
                          .width = matrix->layout->shape[1]};
    struct status status = batch_init(&batch, call);
    for (size_t row = 0; row < batch.rows && status.code == RPC_OK && is_wanted(call);
         row += batch.block_rows)
        status = search_block(&batch, row);
    for (size_t i = 0; i < batch.count; i++)
        sort_hits(&batch.queries[i]);
    batch_fini(&batch);
    return status;
}

const struct op search_op = {"a search",        .min_inputs = 2,    .max_inputs = 2,
                             .uses_host = true, .device_inputs = 1, .can_batch = can_batch,
                             .lingers = true,   .plan = plan,       .run = run};
