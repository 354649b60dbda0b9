#pragma once

#include <stddef.h>

/* How many CPUs this process can keep busy, given its affinity and its cgroups' quotas. */
size_t cpus_usable(void);

/* The tightest quota, in CPUs rounded up, of the cgroups that the file `membership` lists and of
 * their ancestors, under the folder `mount`. SIZE_MAX if there is none. */
size_t cpus_in_quota(const char *membership, const char *mount);
