#include "rpc/base/cgroup.h"
#include "test/support/unit.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* Builds a fake cgroup tree, calls `ask` on it, and removes it. `entries` holds pairs of a name and
 * its contents (NULL for a folder), and ends with a NULL name. The mount is the folder "fs". */
static size_t quota_in(size_t (*ask)(const char *membership, const char *mount),
                       const char *const entries[][2]) {
    char root[] = "cgroups-XXXXXX", path[PATH_MAX], mount[PATH_MAX];
    assert_non_null(mkdtemp(root));
    snprintf(mount, sizeof mount, "%s/fs", root);
    assert_int_equal(mkdir(mount, 0700), 0);
    size_t count = 0;
    for (; entries[count][0]; count++) {
        snprintf(path, sizeof path, "%s/%s", root, entries[count][0]);
        if (entries[count][1]) {
            FILE *file = fopen(path, "we");
            CHECK(file && fputs(entries[count][1], file) >= 0 && fclose(file) == 0);
        } else {
            assert_int_equal(mkdir(path, 0700), 0);
        }
    }
    snprintf(path, sizeof path, "%s/self", root);
    size_t quota = ask(path, mount);
    while (count--) {
        snprintf(path, sizeof path, "%s/%s", root, entries[count][0]);
        assert_int_equal(remove(path), 0);
    }
    assert_true(rmdir(mount) == 0 && rmdir(root) == 0);
    return quota;
}

#define CPUS_IN(...) quota_in(cgroup_cpus_in, (const char *const[][2]){__VA_ARGS__, {NULL, NULL}})
#define MEMORY_IN(...) \
    quota_in(cgroup_memory_in, (const char *const[][2]){__VA_ARGS__, {NULL, NULL}})

static void v2_quota_is_rounded_up(void **state) {
    assert_int_equal(CPUS_IN({"self", "0::/\n"}, {"fs/cpu.max", "200000 100000\n"}), 2);
    assert_int_equal(CPUS_IN({"self", "0::/\n"}, {"fs/cpu.max", "200001 100000\n"}), 3);
    assert_int_equal(CPUS_IN({"self", "0::/"}, {"fs/cpu.max", "1000 100000"}), 1);
}

static void tightest_ancestor_under_the_mount_wins(void **state) {
    assert_int_equal(CPUS_IN({"self", "0::/pod/box/unmounted\n"}, {"cpu.max", "100000 100000\n"},
                             {"fs/cpu.max", "800000 100000\n"}, {"fs/pod", NULL},
                             {"fs/pod/cpu.max", "300000 100000\n"}, {"fs/pod/box", NULL},
                             {"fs/pod/box/cpu.max", "max 100000\n"}),
                     3);
}

static void v1_quota_comes_from_the_cpu_controller_alone(void **state) {
    assert_int_equal(CPUS_IN({"self", "5:cpuset:/\n4:cpu,cpuacct:/docker/1\n"}, {"fs/cpuset", NULL},
                             {"fs/cpuset/cpu.max", "1 1\n"}, {"fs/cpu,cpuacct", NULL},
                             {"fs/cpu,cpuacct/cpu.cfs_quota_us", "150000\n"},
                             {"fs/cpu,cpuacct/cpu.cfs_period_us", "100000\n"}),
                     2);
}

static void missing_unlimited_or_garbled_files_mean_no_quota(void **state) {
    assert_int_equal(CPUS_IN({"fs/cpu.max", "1 1\n"}), SIZE_MAX);
    assert_int_equal(CPUS_IN({"self", "nonsense\n\n"}), SIZE_MAX);
    assert_int_equal(CPUS_IN({"self", "0::/\n"}, {"fs/cpu.max", "100 0\n"}), SIZE_MAX);
    assert_int_equal(CPUS_IN({"self", "0::/\n"}, {"fs/cpu.max", "100\n"}), SIZE_MAX);
    assert_int_equal(CPUS_IN({"self", "1:cpu:/\n"}, {"fs/cpu", NULL},
                             {"fs/cpu/cpu.cfs_quota_us", "-1\n"},
                             {"fs/cpu/cpu.cfs_period_us", "100000\n"}),
                     SIZE_MAX);
}

static void memory_is_limited_by_a_units_own_cgroup_too(void **state) {
    assert_int_equal(MEMORY_IN({"self", "0::/unit\n"}, {"fs/memory.max", "max\n"},
                               {"fs/unit", NULL}, {"fs/unit/memory.max", "4096\n"}),
                     4096);
    assert_int_equal(MEMORY_IN({"self", "4:memory:/docker/1\n"}, {"fs/memory", NULL},
                               {"fs/memory/memory.limit_in_bytes", "8192\n"}),
                     8192);
    assert_int_equal(MEMORY_IN({"self", "0::/\n"}, {"fs/memory.max", "max\n"}), SIZE_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(v2_quota_is_rounded_up),
        cmocka_unit_test(tightest_ancestor_under_the_mount_wins),
        cmocka_unit_test(v1_quota_comes_from_the_cpu_controller_alone),
        cmocka_unit_test(missing_unlimited_or_garbled_files_mean_no_quota),
        cmocka_unit_test(memory_is_limited_by_a_units_own_cgroup_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
