/* Survives an integer division by zero inside a model. ONNX Runtime's Div and Mod do not check
 * their divisors, and on x86 the processor's trap would let one request end the whole process. */
#pragma once

#include <stdbool.h>

/* Call it once. A trap outside the functions below still ends the process. */
void division_install_handler(void);

/* Between these two calls, a division that traps on this thread is skipped, and calls `on_trap`
 * from the signal handler. That must stop the run, since later operators would use a wrong
 * quotient. */
void division_begin_guard(void (*on_trap)(void *argument), void *argument);
/* Returns true if any division trapped. */
bool division_end_guard(void);
