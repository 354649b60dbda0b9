#include "tls/reserve.h"

#include "test/support/unit.h"

#include <openssl/crypto.h>
#include <string.h>

static bool is_out_of_memory;

/* The linker sends the reserve's calls of malloc here. */
void *real_malloc(size_t size) __asm__("__real_malloc");
void *failing_malloc(size_t size) __asm__("__wrap_malloc");

void *failing_malloc(size_t size) {
    return is_out_of_memory ? NULL : real_malloc(size);
}

static void only_a_failed_malloc_uses_the_reserve(void **state) {
    size_t uses = tls_reserve_uses();
    OPENSSL_free(OPENSSL_malloc(100));
    assert_int_equal(tls_reserve_uses(), uses);
    is_out_of_memory = true;
    void *memory = OPENSSL_malloc(100);
    is_out_of_memory = false;
    assert_non_null(memory);
    assert_int_equal(tls_reserve_uses(), uses + 1);
    OPENSSL_free(memory);
}

static void realloc_keeps_the_bytes_between_heap_and_reserve(void **state) {
    char *memory = OPENSSL_strdup("kept");
    for (size_t size = 5; size < 100000; size *= 3) {
        is_out_of_memory = !is_out_of_memory;
        memory = OPENSSL_realloc(memory, size);
        assert_string_equal(memory, "kept");
        memset(memory + 5, 'x', size - 5);
    }
    is_out_of_memory = false;
    assert_null(OPENSSL_realloc(memory, 0));
}

static void the_reserve_is_bounded_and_reuses_freed_blocks(void **state) {
    enum { SIZE = 16 << 10, MOST = TLS_RESERVE_SIZE / SIZE };
    static unsigned char *blocks[MOST];
    size_t counts[2] = {0};
    is_out_of_memory = true;
    for (size_t *count = counts; count < counts + 2; count++) {
        for (; *count < MOST && (blocks[*count] = OPENSSL_malloc(SIZE)); ++*count)
            memset(blocks[*count], (unsigned char)*count, SIZE);
        for (size_t i = 0; i < *count; i++) {
            assert_true(blocks[i][0] == (unsigned char)i && blocks[i][SIZE - 1] == blocks[i][0]);
            OPENSSL_free(blocks[i]);
        }
    }
    assert_null(OPENSSL_malloc(SIZE_MAX));
    is_out_of_memory = false;
    assert_in_range(counts[0], MOST * 9 / 10, MOST - 1);
    assert_int_equal(counts[1], counts[0]);
}

int main(void) {
    tls_reserve_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_failed_malloc_uses_the_reserve),
        cmocka_unit_test(realloc_keeps_the_bytes_between_heap_and_reserve),
        cmocka_unit_test(the_reserve_is_bounded_and_reuses_freed_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
