/* A 64-bit count of the core's clock. */
#include "board.h"

#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_VALUE REGISTER(0xE000E018)
#define ICSR REGISTER(0xE000ED04)
#define DEMCR REGISTER(0xE000EDFC)
#define DWT_CONTROL REGISTER(0xE0001000)
#define DWT_CYCLES REGISTER(0xE0001004)
#define DWT_LOCK REGISTER(0xE0001FB0)

enum { PERIOD = 1 << 24, SYSTICK_IS_PENDING = 1 << 26, TRACE_ENABLE = 1 << 24 };
enum { ENABLE = 1, INTERRUPT = 2, CORE_CLOCK = 4 };

static volatile uint32_t periods;
static bool counts_cycles;
static uint32_t cycles_at_start;

void timer_interrupt(void) {
    periods++;
}

bool timer_start(void) {
    DEMCR |= TRACE_ENABLE;
    DWT_LOCK = 0xC5ACCE55; /* a Cortex-M7 ignores writes until it has this key */
    DWT_CONTROL |= ENABLE;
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
