/* Polled UARTs, with 8 bits and no parity. The device file's setup gives each its clock and pins.
 */
#include "board.h"

#if defined(BOARD_UART_NS16550)
#define UART(offset) (*(volatile uint8_t *)(BOARD_UART_ADDRESS + (offset)))
#else
#define UART(offset) REGISTER(BOARD_UART_ADDRESS + (offset))
#endif

/* The clocks in a bit, times `scale` and rounded. */
#define DIVIDER(scale) (((uint64_t)BOARD_UART_CLOCK_HZ * (scale) + BOARD_BAUD / 2) / BOARD_BAUD)

static void await(uint32_t offset, uint32_t mask, uint32_t value) {
    while ((UART(offset) & mask) != value) {
    }
}

#if defined(BOARD_UART_CMSDK)
enum { DATA = 0x00, STATE = 0x04, CTRL = 0x08, BAUDDIV = 0x10 };
enum { TX_FULL = 1, RX_FULL = 2, TX_ENABLE = 1, RX_ENABLE = 2 };

void uart_start(void) {
    UART(BAUDDIV) = DIVIDER(1);
    UART(CTRL) = TX_ENABLE | RX_ENABLE;
    (void)UART(DATA); /* QEMU holds back what came earlier, until the data is read */
}

uint8_t uart_read(void) {
    await(STATE, RX_FULL, RX_FULL);
    return (uint8_t)UART(DATA);
}

void uart_write(uint8_t byte) {
    await(STATE, TX_FULL, 0);
    UART(DATA) = byte;
}

#elif defined(BOARD_UART_STM32F4) || defined(BOARD_UART_STM32F7) || defined(BOARD_UART_STM32LP)
#if defined(BOARD_UART_STM32F4)
enum { STATUS = 0x00, RDR = 0x04, TDR = 0x04, BRR = 0x08, CR1 = 0x0C, CR3 = 0x14 };
enum { UE = 1 << 13, OVRDIS = 0 }; /* reading the data clears an overrun */
#else
enum { CR1 = 0x00, CR3 = 0x08, BRR = 0x0C, STATUS = 0x1C, RDR = 0x24, TDR = 0x28 };
enum { UE = 1, OVRDIS = 1 << 12 }; /* or an overrun would stop it receiving */
#endif
enum { RE = 1 << 2, TE = 1 << 3, RXNE = 1 << 5, TXE = 1 << 7 };

void uart_start(void) {
#if defined(BOARD_UART_STM32LP)
    UART(BRR) = DIVIDER(256);
#else
    UART(BRR) = DIVIDER(1);
#endif
    UART(CR3) = OVRDIS;
    UART(CR1) = (uint32_t)UE | TE | RE;
}

uint8_t uart_read(void) {
    await(STATUS, RXNE, RXNE);
    return (uint8_t)UART(RDR);
}

void uart_write(uint8_t byte) {
    await(STATUS, TXE, TXE);
    UART(TDR) = byte;
}

#elif defined(BOARD_UART_NRF52)
enum { STARTRX = 0x000, STARTTX = 0x008, RXDRDY = 0x108, TXDRDY = 0x11C };
enum { ENABLE = 0x500, RXD = 0x518, TXD = 0x51C, BAUDRATE = 0x524, ENABLED = 4 };

void uart_start(void) {
    /* The rate as a fraction of the clock, of which the hardware takes the top 20 bits. */
    UART(BAUDRATE) = (((uint64_t)BOARD_BAUD << 32) / BOARD_UART_CLOCK_HZ + 0x800) & 0xFFFFF000;
    UART(ENABLE) = ENABLED;
    UART(STARTRX) = 1;
    UART(STARTTX) = 1;
}

uint8_t uart_read(void) {
    await(RXDRDY, 1, 1);
    UART(RXDRDY) = 0; /* before the read, which may bring the next byte's event */
    return (uint8_t)UART(RXD);
}

void uart_write(uint8_t byte) {
    UART(TXDRDY) = 0;
    UART(TXD) = byte;
    await(TXDRDY, 1, 1);
}

#elif defined(BOARD_UART_PL011)
enum { DR = 0x00, FR = 0x18, IBRD = 0x24, FBRD = 0x28, LCR_H = 0x2C, CR = 0x30 };
enum { RXFE = 1 << 4, TXFF = 1 << 5, FIFOS = 1 << 4, EIGHT_BITS = 3 << 5 };
enum { UARTEN = 1, TXE = 1 << 8, RXE = 1 << 9 };

void uart_start(void) {
    /* A sixteenth of a bit, in clocks with six binary places. Writing LCR_H makes it apply. */
    UART(IBRD) = DIVIDER(4) / 64;
    UART(FBRD) = DIVIDER(4) % 64;
    UART(LCR_H) = EIGHT_BITS | FIFOS;
    UART(CR) = UARTEN | TXE | RXE;
}

uint8_t uart_read(void) {
    await(FR, RXFE, 0);
    return (uint8_t)UART(DR);
}

void uart_write(uint8_t byte) {
    await(FR, TXFF, 0);
    UART(DR) = byte;
}

#elif defined(BOARD_UART_NS16550)
enum { DATA = 0, DIVISOR_LOW = 0, DIVISOR_HIGH = 1, FCR = 2, LCR = 3, LSR = 5 };
enum { EIGHT_BITS = 3, DIVISOR_ACCESS = 0x80, FIFOS = 0xC1, DATA_READY = 1, TX_EMPTY = 0x20 };

void uart_start(void) {
    const uint32_t divisor = (DIVIDER(1) + 8) / 16;
    UART(LCR) = DIVISOR_ACCESS;
    UART(DIVISOR_LOW) = (uint8_t)divisor;
    UART(DIVISOR_HIGH) = (uint8_t)(divisor >> 8);
    UART(LCR) = EIGHT_BITS;
    UART(FCR) = FIFOS;
    (void)UART(DATA); /* QEMU holds back what came earlier, until the data is read */
}

uint8_t uart_read(void) {
    await(LSR, DATA_READY, DATA_READY);
    return UART(DATA);
}

void uart_write(uint8_t byte) {
    await(LSR, TX_EMPTY, TX_EMPTY);
    UART(DATA) = byte;
}
#endif
