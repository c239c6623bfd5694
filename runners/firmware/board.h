/* What the firmware needs of a board. Its facts are macros in board_facts.h, from its device file.
 */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "board_facts.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))

/* From link.ld. */
extern uint32_t data_image[], data_start[], data_end[], bss_end[], stack_top[];

/* The core's first code. It calls `start`, which prepares the RAM and calls `main`. */
void reset(void);
void start(void);
/* Waits until earlier accesses to registers have ended. */
void core_synchronise(void);
/* Only a Cortex-M has this. */
void core_start_caches(void);

/* Sets up the clocks, pins and caches. Returns the number of the step that timed out, or 0. */
int board_start(void);

void uart_start(void);
uint8_t uart_read(void);
void uart_write(uint8_t byte);

/* Returns whether the timer is the cycle counter, and not SysTick. Both count the core's clock. */
bool timer_start(void);
uint64_t timer_ticks(void);
void timer_interrupt(void);

/* The RAM that neither the image nor the stack uses. */
void *spare_ram(size_t *bytes);
size_t stack_high_water(void);
bool stack_has_overflowed(void);

/* The application's. It is told the faulting instruction, and Arm's CFSR or RISC-V's mcause. */
void on_fault(uint32_t address, uint32_t status);
int main(void);

#endif
