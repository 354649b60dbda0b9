#include "gateway/admin/prometheus.h"

#include "test/support/unit.h"

static void a_label_may_be_any_text(void **state) {
    struct string out = {0};
    struct prometheus_writer writer = {.out = &out};
    prometheus_family(&writer, "x_total", "counter", "Help.");
    prometheus_sample(&writer, NO_LABELS, UINT64_MAX);
    prometheus_sample(&writer, LABELS({"a", "\"}\\\n\xc3\xa9\xff"}, {"b", ""}), 0);
    assert_text(string_text(&out), "# HELP x_total Help.\n# TYPE x_total counter\n"
                                   "x_total 18446744073709551615\n"
                                   "x_total{a=\"\\\"}\\\\\\n\xc3\xa9\xef\xbf\xbd\",b=\"\"} 0\n");
    string_fini(&out);
}

static void buckets_include_their_bound_and_all_below(void **state) {
    struct histogram histogram = {0};
    const int64_t durations_ns[] = {0, 100000, 100001, 60000000000, 60000000001};
    for (size_t i = 0; i < LENGTH(durations_ns); i++)
        histogram_record(&histogram, durations_ns[i]);
    struct string out = {0};
    prometheus_histogram(&(struct prometheus_writer){.out = &out, .family = "x"},
                         LABELS({"a", "b"}), &histogram);
    assert_text_contains(string_text(&out), "x_bucket{a=\"b\",le=\"0.0001\"} 2\n"
                                            "x_bucket{a=\"b\",le=\"0.00025\"} 3\n");
    assert_text_contains(string_text(&out), "x_bucket{a=\"b\",le=\"30\"} 3\n"
                                            "x_bucket{a=\"b\",le=\"60\"} 4\n"
                                            "x_bucket{a=\"b\",le=\"+Inf\"} 5\n"
                                            "x_sum{a=\"b\"} 120.000200\n"
                                            "x_count{a=\"b\"} 5\n");
    string_fini(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_label_may_be_any_text),
        cmocka_unit_test(buckets_include_their_bound_and_all_below),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
