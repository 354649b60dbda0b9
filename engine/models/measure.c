#include "engine/models/measure.h"

#include "rpc/base/environment.h"
#include "rpc/base/file.h"
#include "rpc/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    REPORT_FD = 3,        /* Not standard output, which a library might write to. */
    LONGEST_REPORT = 4096 /* One write of this size to a pipe is never split. */
};

/* The child. */

// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizers replace malloc, and define this.
extern size_t __sanitizer_get_current_allocated_bytes(void) __attribute__((weak));

/* The heap's blocks that are in use, and everything else that is mapped. */
static size_t count_memory(void) {
    if (__sanitizer_get_current_allocated_bytes)
        return __sanitizer_get_current_allocated_bytes();
    struct string statm = {0};
    uint64_t pages = 0;
    if (file_read("/proc/self/statm", LONGEST_REPORT, &statm) == 0) {
        struct text rest = string_text(&statm);
        text_to_number(text_split(&rest, ' '), SIZE_MAX, &pages);
    }
    string_fini(&statm);
    struct mallinfo2 heap = mallinfo2();
    return pages * (size_t)getpagesize() - heap.arena + heap.uordblks;
}

/* If the load exhausts the machine's memory, the kernel would otherwise kill the larger process. */
static void volunteer_for_oom_killer(void) {
    int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    dprintf(fd, "1000");
    close(fd);
}

/* Counting what an unload frees leaves out what the runtime sets up once, on its first load. */
void model_measure_main(const char *folder) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    volunteer_for_oom_killer();
    void *session = NULL;
    struct status status = model_runtime_open();
    if (status.code == RPC_OK)
        status = model_file_load(STDIN_FILENO, folder, &session);
    if (status.code == RPC_OK) {
        size_t loaded = count_memory();
        model_runtime->unload(session);
        dprintf(REPORT_FD, "%zu", loaded - size_min(loaded, count_memory()));
    } else {
        dprintf(REPORT_FD, "%.*s", TEXT_ARGS(text_clip(status_message(&status), LONGEST_REPORT)));
    }
    _exit((int)status.code);
}

/* The parent. */

/* Returns zero or an errno value. The child has its own process group, so Ctrl-C lets it finish. */
static int spawn(const struct model_file *file, int report_fd, pid_t *child) {
    char *arguments[] = {"fangate", MEASURE_FLAG, file->folder, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    int error = posix_spawn_file_actions_adddup2(&actions, file->fd, STDIN_FILENO);
    if (!error)
        error = posix_spawn_file_actions_adddup2(&actions, report_fd, REPORT_FD);
    if (!error)
        error = posix_spawn(child, "/proc/self/exe", &actions, &attributes, arguments,
                            environment_at_start());
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static struct status read_outcome(int outcome, struct text report, size_t *size) {
    uint64_t bytes = 0;
    bool has_code = WIFEXITED(outcome) && WEXITSTATUS(outcome) < RPC_CODE_COUNT && report.length;
    if (has_code && WEXITSTATUS(outcome) != RPC_OK)
        return status_new(WEXITSTATUS(outcome), "%.*s", TEXT_ARGS(report));
    if (has_code && text_to_number(report, SIZE_MAX, &bytes)) {
        *size = bytes;
        return (struct status){0};
    }
    if (WIFSIGNALED(outcome) && WTERMSIG(outcome) == SIGKILL)
        return status_new(RPC_RESOURCE_EXHAUSTED,
                          "a trial load was killed, probably for lack of memory");
    return status_new(RPC_FAILED_PRECONDITION, "it crashed ONNX Runtime in a trial load (%s %d)",
                      WIFSIGNALED(outcome) ? "signal" : "exit status",
                      WIFSIGNALED(outcome) ? WTERMSIG(outcome) : WEXITSTATUS(outcome));
}

struct status model_measure(const struct model_file *file, size_t *size) {
    int report_pipe[2] = {-1, -1}, outcome = 0;
    pid_t child = 0;
    int error = pipe2(report_pipe, O_CLOEXEC | O_NONBLOCK) < 0
                    ? errno
                    : spawn(file, report_pipe[1], &child);
    while (!error && waitpid(child, &outcome, 0) < 0 && errno == EINTR) {
    }
    char report[LONGEST_REPORT];
    ssize_t length = error ? 0 : read(report_pipe[0], report, sizeof report);
    for (size_t i = 0; i < LENGTH(report_pipe) && report_pipe[i] >= 0; i++)
        close(report_pipe[i]);
    if (error)
        return status_new(RPC_RESOURCE_EXHAUSTED, "cannot start a process to measure it: %s",
                          errno_text(error));
    return read_outcome(outcome, (struct text){report, length > 0 ? (size_t)length : 0}, size);
}
