/* The CPU and memory limits that a container or a systemd unit sets on this process. */
#pragma once

#include <stddef.h>

/* Returns how many CPUs the process can keep busy, given its quota and its affinity. */
size_t cgroup_cpus(void);
/* Returns the memory limit in bytes, or SIZE_MAX if there is none. */
size_t cgroup_memory(void);

/* These return the lowest limit among the cgroups listed in the file `membership` and their
 * ancestors under the folder `mount`, or SIZE_MAX if there is none. CPUs are rounded up. */
size_t cgroup_cpus_in(const char *membership, const char *mount);
size_t cgroup_memory_in(const char *membership, const char *mount);
