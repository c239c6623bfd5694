/* Another engine behind the header: a ReLU of eight floats, which then idles for a known number of
 * instructions. The first element picks a way to go wrong, in the inferences after the first. */
#include "board.h"
#include "mprof_runner.h"

enum { IDLES = 1, FAULTS, HANGS, RESTARTS, FAILS, MISCOUNTS, MISALIGNS, STRAYS, COMPUTES };
enum { LOOPS = 6000000 };

static float in[8], out[8];
static int runs;

static void *input(int index, size_t *bytes) {
    *bytes = sizeof in;
    return index ? NULL : in;
}

static const void *output(int index, size_t *bytes) {
    *bytes = sizeof out;
    return index ? NULL : out;
}

static uint64_t ticks(void) {
    static uint64_t total;
    return mprof_widen(&total, (uint32_t)timer_ticks() - 20000000);
}

/* Takes two instructions a loop. */
static void idle(uint32_t loops) {
#ifdef __riscv
    __asm__ volatile("1: addi %0, %0, -1\n bnez %0, 1b" : "+r"(loops));
#else
    __asm__ volatile(".syntax unified\n 1: subs %0, #1\n bne 1b" : "+l"(loops)::"cc");
#endif
}

/* Returns a whole number unchanged, by way of each operation that a core with no FPU calls for. */
static float recompute(float value) {
    static volatile float four = 4;
    return (float)(int32_t)(value * four + four) / four - 1;
}

static int run(void) {
    for (int n = 0; n < 8; n++)
        out[n] = in[n] > 0 || in[0] == MISCOUNTS ? in[n] : 0;
    if (in[0] == IDLES)
        idle(LOOPS);
    if (in[0] == COMPUTES)
        for (int n = 0; n < 8; n++)
            out[n] = recompute(out[n]);
    if (!runs++)
        return 0;
    if (in[0] == FAULTS)
        __builtin_trap();
    static volatile uintptr_t odd = (uintptr_t)in + 1, nowhere = 0xF0000000;
    if (in[0] == MISALIGNS)
        (void)REGISTER(odd);
    if (in[0] == STRAYS)
        (void)REGISTER(nowhere);
    if (in[0] == RESTARTS)
        REGISTER(0xE000ED0C) = 0x05FA0004;
    while (*(volatile float *)in == HANGS || *(volatile float *)in == RESTARTS) {
    }
    return in[0] == FAILS ? 7 : 0;
}

static const struct mprof_runner runner = {
    .runtime = "relu-engine",
    .runtime_version = "2.0",
    .read_byte = uart_read,
    .write_byte = uart_write,
    .ticks = ticks,
    .ticks_hz = BOARD_CLOCK_HZ,
    .input = input,
    .output = output,
    .run = run,
};

void on_fault(uint32_t address, uint32_t status) {
    mprof_fault(uart_write, address, status);
}

int main(void) {
    uart_start();
    timer_start();
    mprof_serve(&runner);
    return 0;
}
