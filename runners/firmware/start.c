/* Prepares the RAM for main, and finds the stack's high-water mark. */
#include "board.h"

enum { PAINTED_WORDS = 4096 };
static const uint32_t PAINT = 0x5AC3A53C;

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

void start(void) {
    const uint32_t *source = data_image;
    for (volatile uint32_t *word = data_start; word < bss_end; word++)
        *word = word < data_end ? *source++ : 0;
    uint32_t *in_use;
#ifdef __riscv
    __asm__ volatile("mv %0, sp" : "=r"(in_use));
#else
    __asm__ volatile("mov %0, sp" : "=r"(in_use));
#endif
    for (volatile uint32_t *word = stack_limit(); word < in_use; word++)
        *word = PAINT;
    main();
}
