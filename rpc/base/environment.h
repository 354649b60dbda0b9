/* The environment to give a child process. */
#pragma once

/* Returns the variables that this process started with. Any thread may read them, unlike `environ`,
 * which an OpenCL driver can free at any time by calling setenv on another thread. */
char **environment_at_start(void);
