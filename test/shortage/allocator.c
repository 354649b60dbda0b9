/* Linked into a copy of the gateway, so that a test can make any allocation fail, including those
 * in libraries. The test controls it through a shared mapping of the file FANGATE_SHORTAGE. */
#include "rpc/base/check.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* A sanitizer's own start-up allocates, before instrumented code may run. */
#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

/* Allocations are numbered from 1, and those from `first` to `last` fail. If `one_in` is above 1,
 * only one in that many of them fails, chosen by `seed`. */
static struct shortage {
    _Atomic uint64_t last, first, one_in, seed;
    _Atomic uint64_t allocations, failures;
} * shortage;

/* The sanitizer's allocator if there is one, and otherwise the C library's. */
#ifdef SANITIZED
#define NEXT(name) __asm__("__interceptor_" name)
#else
#define NEXT(name) __asm__("__libc_" name)
#endif
void *next_malloc(size_t size) NEXT("malloc");
void *next_calloc(size_t count, size_t size) NEXT("calloc");
void *next_realloc(void *memory, size_t size) NEXT("realloc");
void *next_memalign(size_t alignment, size_t size) NEXT("memalign");

__attribute__((constructor)) static void map_shortage(void) {
    const char *path = getenv("FANGATE_SHORTAGE"); // NOLINT(concurrency-mt-unsafe): before main.
    CHECK(path);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    shortage = mmap(NULL, sizeof *shortage, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(shortage != MAP_FAILED);
    close(fd);
}

static _Thread_local bool is_exempt;

/* A sanitizer calls this on each new thread, and aborts if it fails. The gateway never calls it. */
UNINSTRUMENTED int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes) {
    int (*next)(pthread_t, pthread_attr_t *);
    is_exempt = true;
    *(void **)&next = dlsym(RTLD_NEXT, "pthread_getattr_np");
    int error = next(thread, attributes);
    is_exempt = false;
    return error;
}

/* Relaxed, because counters that synchronised threads would hide their data races. */
#define READ(field) atomic_load_explicit(&shortage->field, memory_order_relaxed)
#define COUNT(field) (atomic_fetch_add_explicit(&shortage->field, 1, memory_order_relaxed) + 1)

UNINSTRUMENTED static bool is_refused(void) {
    if (!shortage || is_exempt || !READ(last))
        return false;
    uint64_t number = COUNT(allocations), mixed = (number + READ(seed)) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 32) * 0x9e3779b97f4a7c15;
    if (number < READ(first) || number > READ(last) || (mixed >> 32) % READ(one_in))
        return false;
    (void)COUNT(failures);
    errno = ENOMEM;
    return true;
}

UNINSTRUMENTED void *malloc(size_t size) {
    return is_refused() ? NULL : next_malloc(size);
}

UNINSTRUMENTED void *calloc(size_t count, size_t size) {
    return is_refused() ? NULL : next_calloc(count, size);
}

UNINSTRUMENTED void *realloc(void *memory, size_t size) {
    return size && is_refused() ? NULL : next_realloc(memory, size);
}

UNINSTRUMENTED void *aligned_alloc(size_t alignment, size_t size) {
    return is_refused() ? NULL : next_memalign(alignment, size);
}
