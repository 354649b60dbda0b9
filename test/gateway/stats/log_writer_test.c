#include "gateway/stats/log_writer.h"

#include "rpc/base/file.h"
#include "test/support/unit.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LINE_SIZE = 100, BATCH_SIZE = 64 << 10, QUEUE_SIZE = 16 << 20 };

struct fixture {
    char folder[32], path[64];
    struct log_writer *writer;
    size_t submitted;
};

static int set_up(void **state) {
    struct fixture *f = *state = malloc(sizeof *f);
    *f = (struct fixture){.folder = "/tmp/fangate-log-XXXXXX", .writer = log_writer_new()};
    snprintf(f->path, sizeof f->path, "%s/log", mkdtemp(f->folder));
    return 0;
}

static int tear_down(void **state) {
    struct fixture *f = *state;
    unlink(f->path);
    int result = rmdir(f->folder);
    free(f);
    return result;
}

/* Submits `count` numbered lines, in a string whose capacity is at least `memory` bytes. */
static void submit_in(struct fixture *f, size_t count, size_t memory) {
    struct string lines = {.data = malloc(memory), .capacity = memory};
    CHECK(lines.data);
    for (size_t i = 0; i < count; i++)
        string_printf(&lines, "%0*zu\n", LINE_SIZE - 1, f->submitted++);
    log_writer_submit(f->writer, &lines, count);
    assert_null(lines.data);
}

static void submit(struct fixture *f, size_t count) {
    submit_in(f, count, 1);
}

/* Checks that the lines are whole and in order, and returns how many there are. */
static size_t count_whole_lines(const char *path) {
    struct string text = {0};
    assert_int_equal(file_read(path, SIZE_MAX / 2, &text), 0);
    size_t count = 0;
    struct text rest = string_text(&text);
    for (uint64_t number, least = 0; rest.length; least = number + 1, count++) {
        struct text line = text_split(&rest, '\n');
        assert_true(rest.data && line.length == LINE_SIZE - 1);
        assert_true(text_to_number(line, UINT64_MAX, &number) && number >= least);
    }
    string_fini(&text);
    return count;
}

static void every_line_is_written_across_reopenings_and_before_the_end(void **state) {
    struct fixture *f = *state;
    for (size_t i = 0; i < 200; i++) {
        assert_true(log_writer_open(f->writer, f->path));
        submit(f, 1 + i % 7);
    }
    log_writer_free(f->writer);
    assert_int_equal(count_whole_lines(f->path), f->submitted);
}

static void lines_submitted_just_after_logging_is_turned_off_are_written(void **state) {
    struct fixture *f = *state;
    assert_true(log_writer_open(f->writer, f->path) && log_writer_is_on(f->writer));
    assert_true(log_writer_open(f->writer, NULL) && !log_writer_is_on(f->writer));
    submit(f, 3);
    log_writer_free(f->writer);
    assert_int_equal(count_whole_lines(f->path), 3);
}

static void a_target_that_cannot_be_opened_leaves_the_old_one(void **state) {
    struct fixture *f = *state;
    assert_true(log_writer_open(f->writer, f->path));
    assert_false(log_writer_open(f->writer, f->folder));
    submit(f, 2);
    log_writer_free(f->writer);
    assert_int_equal(count_whole_lines(f->path), 2);
}

static void a_file_that_fills_in_mid_line_keeps_only_whole_lines(void **state) {
    struct fixture *f = *state;
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &before), 0);
    assert_true(log_writer_open(f->writer, f->path));
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){LINE_SIZE * 5 / 2, before.rlim_max});
    submit(f, 5);
    log_writer_free(f->writer);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(count_whole_lines(f->path), 2);
}

static void a_stuck_pipe_drops_lines_past_16_mib_and_can_be_replaced_by_a_file(void **state) {
    struct fixture *f = *state;
    assert_int_equal(mkfifo(f->path, 0600), 0);
    assert_false(log_writer_open(f->writer, f->path)); /* The pipe has no reader yet. */
    int reader = open(f->path, O_RDONLY | O_NONBLOCK);
    assert_true(log_writer_open(f->writer, f->path));
    /* This is more than a pipe holds. Once data arrives, the writer is stuck with an empty
     * queue. */
    submit(f, 12000);
    assert_int_equal(poll(&(struct pollfd){.fd = reader, .events = POLLIN}, 1, -1), 1);

    for (size_t i = 0; i < QUEUE_SIZE / BATCH_SIZE - 1; i++)
        submit_in(f, 1, BATCH_SIZE);
    submit_in(f, 2, BATCH_SIZE + 1);
    assert_int_equal(log_writer_dropped(f->writer), 2);
    submit_in(f, 1, BATCH_SIZE);
    assert_int_equal(log_writer_dropped(f->writer), 2);
    for (size_t i = 0; i < 1000; i++)
        submit_in(f, 3, BATCH_SIZE);
    uint64_t dropped = log_writer_dropped(f->writer);
    assert_int_equal(dropped, 3002);

    unlink(f->path);
    assert_true(log_writer_open(f->writer, f->path));
    log_writer_free(f->writer);
    size_t piped = 0;
    for (char line[LINE_SIZE]; read(reader, line, sizeof line) > 0; piped++)
        assert_int_equal(line[LINE_SIZE - 1], '\n');
    close(reader);
    assert_int_equal(piped + count_whole_lines(f->path) + dropped, f->submitted);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(every_line_is_written_across_reopenings_and_before_the_end),
        TEST(lines_submitted_just_after_logging_is_turned_off_are_written),
        TEST(a_target_that_cannot_be_opened_leaves_the_old_one),
        TEST(a_file_that_fills_in_mid_line_keeps_only_whole_lines),
        TEST(a_stuck_pipe_drops_lines_past_16_mib_and_can_be_replaced_by_a_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
