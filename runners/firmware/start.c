/* From reset to main, the faults, and the stack's high-water mark. */
#include "board.h"

#define VTOR REGISTER(0xE000ED08)
#define CFSR REGISTER(0xE000ED28)
#define CPACR REGISTER(0xE000ED88)

enum { PAINTED_WORDS = 4096, FULL_FPU_ACCESS = 0xF << 20, STACKED_PC = 6 };
static const uint32_t PAINT = 0x5AC3A53C;

extern uint32_t data_image[], data_start[], data_end[], bss_end[], stack_top[];

static volatile uint32_t *stack_limit(void) {
    return stack_top - bss_end > PAINTED_WORDS ? stack_top - PAINTED_WORDS : bss_end;
}

void *spare_ram(size_t *bytes) {
    *bytes = (size_t)(stack_limit() - bss_end) * sizeof(uint32_t);
    return bss_end;
}

size_t stack_high_water(void) {
    const volatile uint32_t *word = stack_limit();
    while (*word == PAINT)
        word++;
    return (size_t)(stack_top - word) * sizeof(uint32_t);
}

bool stack_has_overflowed(void) {
    return *stack_limit() != PAINT;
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
            "ldr r1, =stack_top\n mov sp, r1\n 1: b report_fault");
}

void reset(void);

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} vectors = {stack_top,
             {reset, fault, fault, fault, fault, fault, fault, 0, 0, 0, fault, fault, 0, fault,
              timer_interrupt}};

void reset(void) {
#if defined(__ARM_FP) || defined(__ARM_FEATURE_MVE)
    CPACR |= FULL_FPU_ACCESS;
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    VTOR = (uint32_t)&vectors;
    const uint32_t *source = data_image;
    for (volatile uint32_t *word = data_start; word < bss_end; word++)
        *word = word < data_end ? *source++ : 0;
    uint32_t *in_use;
    __asm__ volatile("mov %0, sp" : "=r"(in_use));
    for (volatile uint32_t *word = stack_limit(); word < in_use; word++)
        *word = PAINT;
    main();
}
