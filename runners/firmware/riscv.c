/* A RISC-V core's reset and traps, in machine mode. */
#include "board.h"

#ifdef __riscv
void core_synchronise(void) {
    __asm__ volatile("fence" ::: "memory");
}

/* No interrupt is on, so every trap is a fault. The stack may be its cause, so this takes a new
 * one. The two low bits of mtvec are its mode, which is why the handler is aligned. */
__attribute__((naked, aligned(4), used)) void trap(void) {
    __asm__("la sp, stack_top\n csrr a0, mepc\n csrr a1, mcause\n call on_fault\n 1: j 1b");
}

/* The core starts at the image's first byte, with no stack. */
__attribute__((naked, section(".vectors"))) void reset(void) {
    __asm__("la sp, stack_top\n la t0, trap\n csrw mtvec, t0\n"
#ifdef __riscv_flen
            "li t0, 1 << 13\n csrs mstatus, t0\n csrw fcsr, zero\n" /* turns the FPU on */
#endif
            "tail start");
}
#endif
