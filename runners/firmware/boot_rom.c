/* What a chip's boot ROM must find in the flash before it starts a program. */
#include "board.h"

#if defined(BOARD_BOOT_RP2040)
/* The ROM copies the flash's first 256 bytes to RAM, and runs them if their checksum is right,
 * which mprof adds after linking. They put a Winbond W25Q flash into continuous quad reads at half
 * the core's clock, as the Pico SDK does. They can use nothing else in the flash until then. */
#define BOOT_CODE(name) __attribute__((section(name), minsize, noinline, used))
#define SSI(offset) REGISTER(0x18000000 + (offset))
#define QSPI_PAD(index) REGISTER(0x40020004 + 4 * (index))

enum { CTRLR0 = 0x00, CTRLR1 = 0x04, SSIENR = 0x08, BAUDR = 0x14, SR = 0x28, DR = 0x60 };
enum { RX_SAMPLE_DLY = 0xF0, SPI_CTRLR0 = 0xF4, BUSY = 1, TX_EMPTY = 4 };
enum { SERIAL_BYTES = 7 << 16, QUAD_WORD_READS = 2 << 21 | 31 << 16 | 3 << 8 };
/* 32 bits of address and mode, then four clocks of waiting. */
enum { READ_TIMING = 8 << 2 | 4 << 11, WITH_COMMAND = 2 << 8 | 1, WITHOUT_COMMAND = 2 };
enum { FAST_8_MA = 0x21, NO_SCHMITT_TRIGGER = 0x50 };
/* The flash's commands, and the bits of its two status registers. */
enum { WRITE_STATUS = 0x01, READ_STATUS = 0x05, WRITE_ENABLE = 0x06, READ_STATUS_2 = 0x35 };
enum { QUAD_READ = 0xEB, CONTINUOUS = 0xA0, IS_WRITING = 1, QUAD_ENABLE = 2 };

extern const uint32_t vector_table[];

BOOT_CODE(".boot.code") static void await_idle(void) {
    while ((SSI(SR) & (BUSY | TX_EMPTY)) != TX_EMPTY) {
    }
}

/* Sends `count` bytes, the lowest first, and returns the last one that came back. */
BOOT_CODE(".boot.code") static uint32_t transfer(uint32_t bytes, int count) {
    for (int n = 0; n < count; n++, bytes >>= 8)
        SSI(DR) = bytes & 0xFF;
    await_idle();
    while (count--)
        bytes = SSI(DR);
    return bytes;
}

BOOT_CODE(".boot.entry") void second_stage(void) {
    QSPI_PAD(0) = FAST_8_MA;
    for (int data_line = 1; data_line <= 4; data_line++)
        QSPI_PAD(data_line) = NO_SCHMITT_TRIGGER;
    SSI(SSIENR) = 0;
    SSI(BAUDR) = 2;
    SSI(RX_SAMPLE_DLY) = 1;
    SSI(CTRLR0) = SERIAL_BYTES;
    SSI(SSIENR) = 1;
    if (transfer(READ_STATUS_2, 2) != QUAD_ENABLE) {
        transfer(WRITE_ENABLE, 1);
        transfer(WRITE_STATUS | QUAD_ENABLE << 16, 3);
        while (transfer(READ_STATUS, 2) & IS_WRITING) {
        }
    }
    /* After one read in this mode, the flash takes addresses with no command before them. */
    SSI(SSIENR) = 0;
    SSI(CTRLR0) = QUAD_WORD_READS;
    SSI(CTRLR1) = 0;
    SSI(SPI_CTRLR0) = READ_TIMING | WITH_COMMAND;
    SSI(SSIENR) = 1;
    SSI(DR) = QUAD_READ;
    SSI(DR) = CONTINUOUS;
    await_idle();
    SSI(SSIENR) = 0;
    SSI(SPI_CTRLR0) = (uint32_t)CONTINUOUS << 24 | READ_TIMING | WITHOUT_COMMAND;
    SSI(SSIENR) = 1;
    const volatile uint32_t *vectors = vector_table;
    __asm__ volatile("msr msp, %0\n bx %1" ::"r"(vectors[0]), "r"(vectors[1]));
    __builtin_unreachable();
}

#elif defined(BOARD_BOOT_RP2350)
/* The ROM sets the flash up itself, and looks for this block in its first 4 KiB. */
__attribute__((section(".boot.block"), used)) static const uint32_t image_definition[] = {
    0xFFFFDED3, /* a block starts */
    0x10210142, /* the image's type: a program for the RP2350's Arm cores, in secure mode */
    0x000001FF, /* the items end, after one word */
    0x00000000, /* the next block is this one */
    0xAB123579, /* the block ends */
};
#endif
