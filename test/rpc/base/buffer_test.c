#include "rpc/base/budget.h"
#include "test/support/unit.h"

enum { LARGE = 100000, OVERHEAD = 200 };

static struct slice large_slice_new(void) {
    struct chunk *chunk = chunk_new(LARGE);
    CHECK(chunk);
    memset(chunk_storage(chunk), 'x', LARGE);
    return (struct slice){chunk_storage(chunk), LARGE, chunk};
}

static void large_slices_are_shared_and_small_ones_copied(void **state) {
    struct slice slice = large_slice_new();
    struct buffer buffer = {0};
    assert_true(buffer_add(&buffer, slice_take(&slice, 10)));
    assert_false(chunk_is_shared(slice.chunk));
    assert_true(buffer_add(&buffer, slice));
    assert_true(chunk_is_shared(slice.chunk));
    struct iovec vector[3];
    assert_int_equal(buffer_gather(&buffer, vector, 1), 1);
    assert_int_equal(buffer_gather(&buffer, vector, 3), 2);
    assert_ptr_equal(vector[1].iov_base, slice.data);
    buffer_clear(&buffer);
    assert_false(chunk_is_shared(slice.chunk));
    chunk_release(slice.chunk);
}

static void shared_bytes_are_charged_once_until_the_last_holder_lets_go(void **state) {
    for (int is_shareable = 0; is_shareable < 2; is_shareable++) {
        struct slice read = large_slice_new();
        struct slice slice = {read.data, read.length, is_shareable ? read.chunk : NULL};
        struct buffer original = {0}, copies[8] = {0};
        assert_true(buffer_hold(&original, &slice));
        chunk_release(read.chunk);
        for (size_t i = 0; i < LENGTH(copies); i++)
            assert_true(buffer_add(&copies[i], slice));
        buffer_clear(&original);
        for (size_t i = 0; i < LENGTH(copies); i++) {
            assert_in_range(budget_used(), LARGE, LARGE + OVERHEAD * LENGTH(copies));
            buffer_clear(&copies[i]);
        }
        assert_int_equal(budget_used(), 0);
    }
}

static void exhausted_budget_refuses_a_call_but_not_a_socket(void **state) {
    struct slice slice = large_slice_new();
    struct buffer call = {0}, socket = {.is_unbudgeted = true};
    budget_set_limit(2 * LARGE + LARGE / 2);
    assert_true(buffer_add(&call, slice) && buffer_add(&call, slice));
    assert_true(budget_is_tight());
    size_t used = budget_used();
    assert_false(buffer_add(&call, slice));
    assert_int_equal(call.length, 2 * LARGE);
    assert_true(buffer_add(&socket, slice));
    assert_int_equal(budget_used(), used);
    budget_set_limit(SIZE_MAX);
    buffer_clear(&call);
    buffer_clear(&socket);
    chunk_release(slice.chunk);
    assert_int_equal(budget_used(), 0);
}

enum { BUFFERS = 3, MODEL_SIZE = 40000, LONGEST_ADD = 5000 };

struct modelled {
    struct buffer buffer;
    uint8_t bytes[MODEL_SIZE];
    size_t length;
};

static void model_add(struct modelled *to, const uint8_t *bytes, size_t length) {
    memcpy(to->bytes + to->length, bytes, length);
    to->length += length;
}

static void add_random_bytes(struct modelled *to, uint64_t *random) {
    size_t length = unit_random(random, unit_random(random, 2) ? 50 : LONGEST_ADD);
    struct chunk *chunk = chunk_new(length);
    CHECK(chunk);
    for (size_t i = 0; i < length; i++)
        chunk_storage(chunk)[i] = (uint8_t)unit_random(random, 256);
    struct slice slice = {chunk_storage(chunk), length, unit_random(random, 2) ? chunk : NULL};
    assert_true(buffer_hold(&to->buffer, &slice));
    model_add(to, slice.data, length);
    assert_int_equal(memcmp(slice.data, chunk_storage(chunk), length), 0);
    chunk_release(chunk);
}

static void assert_matches_model(const struct modelled *m) {
    assert_int_equal(m->buffer.length, m->length);
    assert_int_equal(memcmp(unit_flatten(&m->buffer).data, m->bytes, m->length), 0);
    size_t walked = 0;
    for (struct slice slice = {0}; (slice = buffer_next(&m->buffer, slice)).length;)
        walked += slice.length;
    assert_int_equal(walked, m->length);
}

static void random_operations_match_flat_arrays_and_return_the_budget(void **state) {
    static struct modelled all[BUFFERS] = {{.buffer.is_unbudgeted = true},
                                           {.buffer.is_contiguous = true}};
    uint64_t random = 1;
    for (size_t step = 0; step < 5000; step++) {
        size_t index = unit_random(&random, BUFFERS);
        struct modelled *to = &all[index];
        struct modelled *from = &all[(index + 1 + unit_random(&random, BUFFERS - 1)) % BUFFERS];
        uint32_t action = unit_random(&random, 8);
        if (action < 2 || to->length + from->length + LONGEST_ADD > MODEL_SIZE) {
            size_t length = unit_random(&random, (uint32_t)to->length + 1);
            buffer_drop(&to->buffer, length);
            to->length -= length;
            memmove(to->bytes, to->bytes + length, to->length);
        } else if (action == 2) {
            size_t length = unit_random(&random, (uint32_t)from->length + 1);
            assert_true(buffer_add_from(&to->buffer, &from->buffer, length));
            model_add(to, from->bytes, length);
        } else if (action == 3) {
            buffer_splice(&to->buffer, &from->buffer);
            model_add(to, from->bytes, from->length);
            from->length = 0;
        } else if (action == 4) {
            struct string string = {0};
            string_add(&string, (struct text){(const char *)from->bytes, from->length});
            assert_true(buffer_add_string(&to->buffer, &string));
            model_add(to, from->bytes, from->length);
        } else {
            add_random_bytes(to, &random);
        }
        for (size_t i = 0; i < BUFFERS; i++)
            assert_matches_model(&all[i]);
    }
    for (size_t i = 0; i < BUFFERS; i++)
        buffer_clear(&all[i].buffer);
    assert_int_equal(budget_used(), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_slices_are_shared_and_small_ones_copied),
        cmocka_unit_test(shared_bytes_are_charged_once_until_the_last_holder_lets_go),
        cmocka_unit_test(exhausted_budget_refuses_a_call_but_not_a_socket),
        cmocka_unit_test(random_operations_match_flat_arrays_and_return_the_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
