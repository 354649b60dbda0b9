#include "rpc/base/cgroup.h"

#include "rpc/base/text.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>

#define MEMBERSHIP "/proc/self/cgroup"
#define MOUNT "/sys/fs/cgroup"

enum { LINE_SIZE = 64 };

/* Returns absent text if the file cannot be read. */
static struct text first_line(const char *folder, const char *name, char storage[LINE_SIZE]) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    bool is_read = file && fgets(storage, LINE_SIZE, file);
    if (file)
        fclose(file);
    return is_read ? (struct text){storage, strcspn(storage, "\n")} : (struct text){0};
}

static size_t cpus_of(const char *folder) {
    char first[LINE_SIZE], second[LINE_SIZE];
    struct text period = first_line(folder, "cpu.max", first), quota = text_split(&period, ' ');
    if (!quota.data) { /* cgroup v1 */
        quota = first_line(folder, "cpu.cfs_quota_us", first);
        period = first_line(folder, "cpu.cfs_period_us", second);
    }
    uint64_t quota_us, period_us;
    bool is_limited = text_to_number(quota, INT64_MAX, &quota_us) &&
                      text_to_number(period, INT64_MAX, &period_us) && period_us;
    return is_limited ? (quota_us + period_us - 1) / period_us : SIZE_MAX;
}

static size_t memory_of(const char *folder) {
    char storage[LINE_SIZE];
    struct text limit = first_line(folder, "memory.max", storage);
    if (!limit.data) /* cgroup v1 */
        limit = first_line(folder, "memory.limit_in_bytes", storage);
    uint64_t bytes;
    return text_to_number(limit, SIZE_MAX, &bytes) ? bytes : SIZE_MAX;
}

static size_t lowest_limit(const char *membership, const char *mount, struct text controller,
                           size_t (*limit_of)(const char *folder)) {
    size_t least = SIZE_MAX;
    char line[PATH_MAX / 2], folder[PATH_MAX];
    FILE *file = fopen(membership, "re");
    while (file && fgets(line, sizeof line, file)) { /* ID:CONTROLLERS:PATH */
        struct text path = {line, strcspn(line, "\n")};
        text_split(&path, ':');
        struct text controllers = text_split(&path, ':');
        if (controllers.length && !text_has_token(controllers, controller))
            continue;
        size_t root_length = strlen(mount) + 1 + controllers.length;
        snprintf(folder, sizeof folder, "%s/%.*s%.*s/", mount, TEXT_ARGS(controllers),
                 TEXT_ARGS(path));
        for (char *end; (end = strrchr(folder, '/')) && (size_t)(end - folder) >= root_length;) {
            *end = '\0';
            least = size_min(least, limit_of(folder));
        }
    }
    if (file)
        fclose(file);
    return least;
}

size_t cgroup_cpus_in(const char *membership, const char *mount) {
    return lowest_limit(membership, mount, TEXT("cpu"), cpus_of);
}

size_t cgroup_memory_in(const char *membership, const char *mount) {
    return lowest_limit(membership, mount, TEXT("memory"), memory_of);
}

size_t cgroup_memory(void) {
    return cgroup_memory_in(MEMBERSHIP, MOUNT);
}

size_t cgroup_cpus(void) {
    cpu_set_t allowed;
    size_t cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed)
                                                                      : CPU_SETSIZE;
    return size_max(1, size_min(cpus, cgroup_cpus_in(MEMBERSHIP, MOUNT)));
}
