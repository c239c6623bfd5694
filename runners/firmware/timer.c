/* A 64-bit count of the core's clock. */
#include "board.h"

#ifdef __riscv
uint64_t timer_ticks(void) {
    uint32_t high, low, high_again;
    do {
        __asm__ volatile("csrr %0, mcycleh\n csrr %1, mcycle\n csrr %2, mcycleh"
                         : "=r"(high), "=r"(low), "=r"(high_again));
    } while (high != high_again);
    return (uint64_t)high << 32 | low;
}

bool timer_start(void) {
    /* Some cores start with the counter stopped. Others lack mcountinhibit, and would trap. */
    const uint64_t before = timer_ticks();
    if (timer_ticks() == before)
        __asm__ volatile("csrci mcountinhibit, 1");
    return true;
}

#else
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define ICSR REGISTER(0xE000ED04)
#define DEMCR REGISTER(0xE000EDFC)
#define DWT_CONTROL REGISTER(0xE0001000)
#define DWT_LOCK REGISTER(0xE0001FB0)

#ifdef __ARM_ARCH_6M__
#define DWT_CYCLES 0 /* a Cortex-M0 or M0+ has no cycle counter */
#else
#define DWT_CYCLES REGISTER(0xE0001004)
#endif

enum { PERIOD = 1 << 24, SYSTICK_IS_PENDING = 1 << 26, TRACE_ENABLE = 1 << 24 };
enum { ENABLE = 1, INTERRUPT = 2, CORE_CLOCK = 4 };

static volatile uint32_t periods;
static bool counts_cycles;
static uint32_t cycles_at_start;

void timer_interrupt(void) {
    periods++;
}

bool timer_start(void) {
#ifndef __ARM_ARCH_6M__
    DEMCR |= TRACE_ENABLE;
    DWT_LOCK = 0xC5ACCE55; /* a Cortex-M7 ignores writes until it has this key */
    DWT_CONTROL |= ENABLE;
#endif
    SYSTICK_CONTROL = 0;
    periods = 0;
    SYSTICK_RELOAD = PERIOD - 1;
    SYSTICK_VALUE = 0;
    cycles_at_start = DWT_CYCLES;
    SYSTICK_CONTROL = ENABLE | INTERRUPT | CORE_CLOCK;
    while (SYSTICK_VALUE == 0) {
    }
    return counts_cycles = DWT_CYCLES != cycles_at_start;
}

uint64_t timer_ticks(void) {
    __asm__ volatile("cpsid i" ::: "memory");
    const uint32_t cycles = DWT_CYCLES - cycles_at_start;
    const uint32_t into_period = -SYSTICK_VALUE % PERIOD;
    /* The counter may have wrapped since interrupts went off, before it was read or after. */
    const bool has_wrapped = ICSR & SYSTICK_IS_PENDING && into_period < PERIOD / 2;
    const uint64_t ticks = (uint64_t)(periods + has_wrapped) * PERIOD + into_period;
    __asm__ volatile("cpsie i" ::: "memory");
    /* SysTick counts the same clock, so it tells how often the cycle counter has wrapped. */
    return counts_cycles ? ticks + (uint64_t)(int32_t)(cycles - (uint32_t)ticks) : ticks;
}
#endif
