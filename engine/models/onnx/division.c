#include "engine/models/onnx/division.h"

#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

static _Thread_local volatile struct {
    void (*on_trap)(void *argument);
    void *argument;
    bool has_trapped;
} guard;

void division_begin_guard(void (*on_trap)(void *argument), void *argument) {
    guard.has_trapped = false;
    guard.argument = argument;
    guard.on_trap = on_trap;
}

bool division_end_guard(void) {
    guard.on_trap = NULL;
    return guard.has_trapped;
}

#ifdef __x86_64__

/* Returns the length of the DIV or IDIV instruction at `code`, or zero if it is something else. See
 * Intel's Software Developer's Manual, volume 2, chapter 2. */
static size_t division_length(const uint8_t *code) {
    enum { OPERAND_SIZE = 0x66, SEGMENT = 0x2e, REX = 0x40, DIV_8 = 0xf6, DIV = 0xf7 };
    const uint8_t *at = code;
    while (*at == OPERAND_SIZE || *at == SEGMENT || (*at & 0xf0) == REX)
        at++;
    if (*at != DIV && *at != DIV_8)
        return 0;
    unsigned mod = at[1] >> 6, base = at[1] & 7;
    at += 2;
    if (mod != 3 && base == 4) /* A SIB byte follows, with the real base register. */
        base = *at++ & 7;
    size_t displacement = mod == 1 ? 1 : mod == 2 || (mod == 0 && base == 5) ? 4 : 0;
    return (size_t)(at - code) + displacement;
}

/* Skips the instruction. Unwinding from here instead would leak whatever the run holds. */
static void on_signal(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    size_t length =
        guard.on_trap && info->si_code == FPE_INTDIV ? division_length(info->si_addr) : 0;
    if (length == 0) {
        signal(SIGFPE, SIG_DFL);
        raise(SIGFPE);
        return;
    }
    registers[REG_RIP] += (greg_t)length;
    guard.has_trapped = true;
    guard.on_trap(guard.argument);
}

void division_install_handler(void) {
    sigaction(SIGFPE, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, NULL);
}

#else

void division_install_handler(void) {} /* Other processors do not trap. */

#endif
