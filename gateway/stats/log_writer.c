#include "gateway/stats/log_writer.h"

#include "rpc/base/list.h"
#include "rpc/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { QUEUE_SIZE = 16 << 20, EXIT_TIMEOUT_S = 3, STALL_MS = 100 };

struct batch {
    struct link link;
    struct string lines;
};

struct log_writer {
    pthread_t thread;
    bool has_thread;

    atomic_bool is_on, has_logged_drop;
    _Atomic uint64_t dropped;

    struct {
        int fd; /* -1 when no file is open. */
        bool is_regular;
        size_t partial_length; /* How much of an unfinished line has been written. */
    } own;                     /* The writer's thread only. */

    struct {
        pthread_mutex_t lock; /* Never held across a system call on the file. */
        pthread_cond_t changed;
        struct list batches;
        size_t size; /* The memory that `batches` hold. */
        bool has_next_fd, is_stopping;
        int next_fd;
    } shared; /* Any thread, holding `lock`. */
};

static void drop(struct log_writer *writer, size_t count, const char *cause) {
    atomic_fetch_add(&writer->dropped, count);
    if (!atomic_exchange(&writer->has_logged_drop, true))
        log_line("the access log is dropping lines: %s", cause);
}

static void close_if_open(int fd) {
    if (fd >= 0)
        close(fd);
}

/* The writer's thread. */

static void switch_to_next_fd(struct log_writer *writer) {
    pthread_mutex_lock(&writer->shared.lock);
    bool has_next = writer->shared.has_next_fd;
    int next = writer->shared.next_fd;
    writer->shared.has_next_fd = false;
    pthread_mutex_unlock(&writer->shared.lock);
    if (!has_next)
        return;
    close_if_open(writer->own.fd);
    struct stat file;
    writer->own.fd = next;
    writer->own.is_regular = fstat(next, &file) == 0 && S_ISREG(file.st_mode);
}

/* A write to a pipe is atomic only up to PIPE_BUF bytes. */
static size_t piece_length(const struct log_writer *writer, struct text lines) {
    if (writer->own.is_regular || lines.length <= PIPE_BUF)
        return lines.length;
    const char *last = memrchr(lines.data, '\n', PIPE_BUF);
    return last ? (size_t)(last - lines.data) + 1 : PIPE_BUF;
}

/* Writes part of `lines`, or waits briefly for room. Returns zero or an errno value. */
static int write_piece(struct log_writer *writer, struct text *lines) {
    struct pollfd output = {.fd = writer->own.fd, .events = POLLOUT};
    if (!writer->own.is_regular && output.fd >= 0 && poll(&output, 1, STALL_MS) == 0)
        return 0;
    ssize_t result = write(output.fd, lines->data, piece_length(writer, *lines));
    if (result < 0)
        return errno == EAGAIN || errno == EINTR ? 0 : errno;
    size_t written = (size_t)result;
    const char *last = memrchr(lines->data, '\n', written);
    writer->own.partial_length =
        last ? written - (size_t)(last - lines->data) - 1 : writer->own.partial_length + written;
    *lines = text_after(*lines, written);
    return 0;
}

/* A full disk can cut a line short. Later lines must not be appended to that fragment. */
static void remove_partial_line(struct log_writer *writer) {
    off_t start = writer->own.partial_length
                      ? lseek(writer->own.fd, -(off_t)writer->own.partial_length, SEEK_CUR)
                      : -1;
    if (start >= 0 && ftruncate(writer->own.fd, start) < 0)
        log_line("the access log has an unfinished line: %s", errno_text(errno));
    writer->own.partial_length = 0;
}

static size_t count_lines(struct text lines) {
    size_t count = 0;
    for (text_split(&lines, '\n'); lines.data; text_split(&lines, '\n'))
        count++;
    return count;
}

static void write_lines(struct log_writer *writer, struct text lines) {
    int error = 0;
    while (lines.length && !error) {
        if (!writer->own.partial_length)
            switch_to_next_fd(writer);
        error = write_piece(writer, &lines);
    }
    if (!error)
        return;
    remove_partial_line(writer);
    drop(writer, count_lines(lines), errno_text(error));
}

/* Waits for a batch or a new fd, so `*batch` may be NULL. Returns false when it is time to stop. */
static bool await_work(struct log_writer *writer, struct batch **batch) {
    pthread_mutex_lock(&writer->shared.lock);
    while (!writer->shared.batches.first && !writer->shared.has_next_fd &&
           !writer->shared.is_stopping)
        pthread_cond_wait(&writer->shared.changed, &writer->shared.lock);
    struct link *link = list_shift(&writer->shared.batches);
    *batch = link ? CONTAINER_OF(link, struct batch, link) : NULL;
    if (*batch)
        writer->shared.size -= (*batch)->lines.capacity;
    bool has_work = link || writer->shared.has_next_fd;
    pthread_mutex_unlock(&writer->shared.lock);
    return has_work;
}

static void *run(void *argument) {
    struct log_writer *writer = argument;
    pthread_setname_np(pthread_self(), "access-log");
    for (struct batch *batch; await_work(writer, &batch); free(batch)) {
        switch_to_next_fd(writer);
        if (batch) {
            write_lines(writer, string_text(&batch->lines));
            string_fini(&batch->lines);
        }
    }
    close_if_open(writer->own.fd);
    return NULL;
}

/* Any thread. */

bool log_writer_is_on(const struct log_writer *writer) {
    return atomic_load_explicit(&writer->is_on, memory_order_relaxed);
}

uint64_t log_writer_dropped(const struct log_writer *writer) {
    return atomic_load(&writer->dropped);
}

static bool enqueue(struct log_writer *writer, struct batch *batch) {
    pthread_mutex_lock(&writer->shared.lock);
    bool has_room = writer->shared.size + batch->lines.capacity <= QUEUE_SIZE;
    if (has_room) {
        writer->shared.size += batch->lines.capacity;
        list_append(&writer->shared.batches, &batch->link);
    }
    pthread_mutex_unlock(&writer->shared.lock);
    pthread_cond_signal(&writer->shared.changed);
    return has_room;
}

void log_writer_submit(struct log_writer *writer, struct string *lines, size_t count) {
    struct batch *batch = lines->is_broken ? NULL : malloc(sizeof *batch);
    if (batch)
        batch->lines = *lines;
    if (batch && enqueue(writer, batch)) {
        *lines = (struct string){0};
        return;
    }
    drop(writer, count, batch ? "they arrive faster than they can be written" : errno_text(ENOMEM));
    string_fini(lines);
    free(batch);
}

/* The thread that made the writer. */

struct log_writer *log_writer_new(void) {
    struct log_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return NULL;
    writer->own.fd = -1;
    pthread_mutex_init(&writer->shared.lock, NULL);
    pthread_cond_init(&writer->shared.changed, NULL);
    return writer;
}

/* The thread blocks every signal, so that a file size limit causes an error and not SIGXFSZ. */
static bool start_thread(struct log_writer *writer) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    errno = pthread_create(&writer->thread, NULL, run, writer);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return writer->has_thread = errno == 0;
}

static void set_next_fd(struct log_writer *writer, int fd) {
    pthread_mutex_lock(&writer->shared.lock);
    int unused = writer->shared.has_next_fd ? writer->shared.next_fd : -1;
    writer->shared.next_fd = fd;
    writer->shared.has_next_fd = true;
    pthread_cond_signal(&writer->shared.changed);
    pthread_mutex_unlock(&writer->shared.lock);
    close_if_open(unused);
}

/* Without O_NONBLOCK, opening a named pipe that has no reader would block. */
static int open_target(const char *target) {
    if (strcmp(target, "stdout") == 0)
        return fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    return open(target, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0640);
}

bool log_writer_open(struct log_writer *writer, const char *target) {
    if (!target) {
        /* The file stays open until the next call, for lines that reactors have yet to submit. */
        if (!atomic_exchange(&writer->is_on, false) && writer->has_thread)
            set_next_fd(writer, -1);
        return true;
    }
    int fd = open_target(target);
    if (fd < 0 || (!writer->has_thread && !start_thread(writer))) {
        log_line("cannot open the access log %s: %s", target,
                 errno == ENXIO ? "nothing is reading it" : errno_text(errno));
        close_if_open(fd);
        return false;
    }
    set_next_fd(writer, fd);
    atomic_store(&writer->has_logged_drop, false);
    atomic_store(&writer->is_on, true);
    return true;
}

static bool stop_thread(struct log_writer *writer) {
    pthread_mutex_lock(&writer->shared.lock);
    writer->shared.is_stopping = true;
    pthread_cond_signal(&writer->shared.changed);
    pthread_mutex_unlock(&writer->shared.lock);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += EXIT_TIMEOUT_S;
    return pthread_timedjoin_np(writer->thread, NULL, &deadline) == 0;
}

void log_writer_free(struct log_writer *writer) {
    if (!writer)
        return;
    if (writer->has_thread && !stop_thread(writer)) {
        /* The thread may be stuck in a write, so the writer stays allocated until exit. */
        log_line("the access log is stuck: leaving its last lines unwritten");
        pthread_detach(writer->thread);
        return;
    }
    pthread_cond_destroy(&writer->shared.changed);
    pthread_mutex_destroy(&writer->shared.lock);
    free(writer);
}
