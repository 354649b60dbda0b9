/* What a container or a systemd unit allows this process. */
#pragma once

#include <stddef.h>

/* How many CPUs it can keep busy, given its affinity too. */
size_t cgroup_cpus(void);
/* In bytes. SIZE_MAX if there is no limit. */
size_t cgroup_memory(void);

/* The tightest quota of the cgroups that the file `membership` lists and of their ancestors, under
 * the folder `mount`. SIZE_MAX if there is none. CPUs are rounded up. */
size_t cgroup_cpus_in(const char *membership, const char *mount);
size_t cgroup_memory_in(const char *membership, const char *mount);
