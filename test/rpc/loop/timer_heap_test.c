#include "rpc/loop/timer_heap.h"
#include "test/support/unit.h"

enum { NODES = 100 };

static void root_is_always_the_earliest_by_a_linear_search(void **state) {
    struct timer_node nodes[NODES] = {0}, *heap = NULL;
    bool is_in[NODES] = {0};
    uint64_t random = 1;
    for (size_t step = 0; step < 20000 || heap; step++) {
        bool pops = heap && (step >= 20000 || unit_random(&random, 5) == 0);
        size_t chosen = pops ? (size_t)(heap - nodes) : unit_random(&random, NODES);
        if (is_in[chosen]) {
            timer_heap_remove(&nodes[chosen]);
        } else {
            nodes[chosen].due_ns = unit_random(&random, 200);
            timer_heap_insert(&heap, &nodes[chosen]);
        }
        is_in[chosen] = !is_in[chosen];
        int64_t earliest_ns = INT64_MAX;
        for (size_t i = 0; i < NODES; i++) {
            assert_int_equal(nodes[i].slot != NULL, is_in[i]);
            if (is_in[i] && nodes[i].due_ns < earliest_ns)
                earliest_ns = nodes[i].due_ns;
        }
        assert_int_equal(heap ? heap->due_ns : INT64_MAX, earliest_ns);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(root_is_always_the_earliest_by_a_linear_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
