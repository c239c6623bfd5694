/* A Cortex-M's reset, faults and caches. */
#include "board.h"

#ifdef __arm__
#define VTOR REGISTER(0xE000ED08)
#define CCR REGISTER(0xE000ED14)
#define CCSIDR REGISTER(0xE000ED80)
#define CSSELR REGISTER(0xE000ED84)
#define CPACR REGISTER(0xE000ED88)
#define ICIALLU REGISTER(0xE000EF50)
#define DCISW REGISTER(0xE000EF60)

#ifdef __ARM_ARCH_6M__
#define CFSR 0 /* a Cortex-M0 or M0+ keeps no cause of a fault */
#else
#define CFSR REGISTER(0xE000ED28)
#endif

enum { DATA_CACHE = 1 << 16, INSTRUCTION_CACHE = 1 << 17 };
enum { FULL_FPU_ACCESS = 0xF << 20, STACKED_PC = 6 };

void core_synchronise(void) {
    __asm__ volatile("dsb\n isb" ::: "memory");
}

/* A cache holds rubbish after a reset, so each of its lines is invalidated first. */
void core_start_caches(void) {
    ICIALLU = 0;
    CSSELR = 0;
    core_synchronise();
    const uint32_t last_set = CCSIDR >> 13 & 0x7FFF, last_way = CCSIDR >> 3 & 0x3FF;
    for (uint32_t set = 0; set <= last_set; set++)
        for (uint32_t way = 0; way <= last_way; way++)
            DCISW = way << 30 | set << 5;
    core_synchronise();
    CCR |= DATA_CACHE | INSTRUCTION_CACHE;
    core_synchronise();
}

__attribute__((used)) void report_fault(const uint32_t *frame) {
    const bool is_in_ram = frame >= data_start && frame + STACKED_PC < stack_top;
    on_fault(is_in_ram ? frame[STACKED_PC] : 0, CFSR);
    for (;;) {
    }
}

/* The stack may be what is at fault, so this takes a new one, and leaves the old frame readable. */
__attribute__((naked)) static void fault(void) {
    __asm__("mov r0, sp\n ldr r1, =stack_top - 512\n cmp r0, r1\n bhs 1f\n"
            "ldr r1, =stack_top\n mov sp, r1\n 1: bl report_fault");
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} vectors = {stack_top,
             {reset, fault, fault, fault, fault, fault, fault, 0, 0, 0, fault, fault, 0, fault,
              timer_interrupt}};

void reset(void) {
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    CPACR |= FULL_FPU_ACCESS;
    core_synchronise();
#endif
    VTOR = (uint32_t)&vectors;
    start();
}
#endif
