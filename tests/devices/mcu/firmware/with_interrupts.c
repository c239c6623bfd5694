/* Firmware as a vendor's tools make it, for a NUCLEO-L4R5ZI. It waits for its clock with a timeout,
 * reads that back, takes its input in the UART's interrupt, runs on the process stack under a
 * ticking SysTick, and has a vendor's timer. The model is a ReLU of eight floats, after a loop of a
 * known length. */
#include "board.h"
#include "mprof_runner.h"

#define RCC_CR REGISTER(0x40021000)
#define RCC_CFGR REGISTER(0x40021008)
#define PWR_CR1 REGISTER(0x40007000)
#define OTHER_UART_ISR REGISTER(0x4000481C)
#define TIM5_CNT REGISTER(0x40000C24)
#define UART(offset) REGISTER(BOARD_UART_ADDRESS + (offset))

enum { SVCALL = 11, SYSTICK = 15, UART_IRQ = 70, PLL_ON = 1 << 24, PLL_IS_READY = 1 << 25 };
enum { UART_OVERRUN = 1 << 3, UART_IS_READY = 1 << 21 };

static float in[8], out[8];
static volatile int received = -1;
static volatile uint32_t services, ticks_seen;
static _Alignas(512) void (*handlers[16 + UART_IRQ + 1])(void);
static _Alignas(8) uint8_t process_stack[1024];

static void on_service(void) {
    services++;
}

/* It changes the floating-point registers and the flags, which the core must put back. */
static void on_tick(void) {
    ticks_seen++;
    __asm__ volatile("vmov.f32 s0, #7.0\n cmp r0, r0" ::: "s0", "cc");
}

static void on_uart(void) {
    received = (int)UART(0x24);
    UART(0) &= ~0x20u;
}

static uint8_t read_byte(void) {
    received = -1;
    UART(0) |= 0x20;
    while (received < 0)
        __asm__ volatile("wfi");
    return (uint8_t)received;
}

static uint64_t ticks(void) {
    return TIM5_CNT;
}

static void *input(int index, size_t *bytes) {
    *bytes = sizeof in;
    return index ? NULL : in;
}

static const void *output(int index, size_t *bytes) {
    *bytes = sizeof out;
    return index ? NULL : out;
}

static int run(void) {
    const uint32_t ticks_before = ticks_seen;
    uint32_t loops = 1000000, kept;
    __asm__ volatile("vmov.f32 s0, #1.0\n .balign 4\n 1: subs %0, #1\n bne 1b\n vmov %1, s0"
                     : "+l"(loops), "=r"(kept)::"s0", "cc");
    for (int n = 0; n < 8; n++)
        out[n] = in[n] > 0 ? in[n] : 0;
    return loops || kept != 0x3F800000 || services != 1 || ticks_seen - ticks_before < 24;
}

static void serve(void) {
    static const struct mprof_runner runner = {
        .runtime = "vendor",
        .read_byte = read_byte,
        .write_byte = uart_write,
        .ticks = ticks,
        .ticks_hz = 1000000,
        .input = input,
        .output = output,
        .run = run,
    };
    __asm__ volatile("svc 0");
    mprof_serve(&runner);
}

void on_fault(uint32_t address, uint32_t status) {
    mprof_fault(uart_write, address, status);
}

static void on_error(void) {
    __asm__ volatile("cpsid i\n 1: b 1b");
}

int main(void) {
    (void)TIM5_CNT;
    REGISTER(0x40022000) |= 0x105;
    const uint32_t start = TIM5_CNT;
    RCC_CR |= PLL_ON;
    while (!(RCC_CR & PLL_IS_READY))
        if (TIM5_CNT - start > 2000)
            on_error();
    RCC_CFGR = 3;
    while ((RCC_CFGR & 12) != 12)
        continue;
    if (RCC_CFGR != 15 || RCC_CFGR != 15 || PWR_CR1 != 0x200)
        on_error();
    while (!(OTHER_UART_ISR & UART_IS_READY))
        if (OTHER_UART_ISR & UART_OVERRUN)
            on_error();
    handlers[SVCALL] = on_service, handlers[SYSTICK] = on_tick, handlers[16 + UART_IRQ] = on_uart;
    REGISTER(0xE000ED08) = (uint32_t)handlers;
    REGISTER(0xE000E100 + UART_IRQ / 32 * 4) = 1u << UART_IRQ % 32;
    REGISTER(0xE000E014) = 120000 - 1;
    REGISTER(0xE000E010) = 7;
    uart_start();
    __asm__ volatile("msr psp, %0\n msr control, %1\n isb\n bx %2" ::"r"(process_stack + 1024),
                     "r"(2), "r"(serve)
                     : "memory");
    return 0;
}
