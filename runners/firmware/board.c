/* Clocks, pins and caches. The core's registers are those of the Armv7-M architecture. */
#include "board.h"

#define CCR REGISTER(0xE000ED14)
#define CCSIDR REGISTER(0xE000ED80)
#define CSSELR REGISTER(0xE000ED84)
#define ICIALLU REGISTER(0xE000EF50)
#define DCISW REGISTER(0xE000EF60)

enum { DATA_CACHE = 1 << 16, INSTRUCTION_CACHE = 1 << 17, MOST_POLLS = 1000000 };
enum verb { END, WRITE, SET, CLEAR, AWAIT };

static const struct {
    enum verb verb;
    uint32_t address, value;
} steps[] = {BOARD_SETUP{END, 0, 0}};

static void synchronise(void) {
    __asm__ volatile("dsb\n isb" ::: "memory");
}

/* A cache holds rubbish after a reset, so each of its lines is invalidated first. */
static void start_caches(void) {
    ICIALLU = 0;
    CSSELR = 0;
    synchronise();
    const uint32_t last_set = CCSIDR >> 13 & 0x7FFF, last_way = CCSIDR >> 3 & 0x3FF;
    for (uint32_t set = 0; set <= last_set; set++)
        for (uint32_t way = 0; way <= last_way; way++)
            DCISW = way << 30 | set << 5;
    synchronise();
    CCR |= DATA_CACHE | INSTRUCTION_CACHE;
    synchronise();
}

static bool await(uint32_t address, uint32_t bits) {
    for (int polls = 0; polls < MOST_POLLS; polls++)
        if ((REGISTER(address) & bits) == bits)
            return true;
    return false;
}

/* It goes on after a step that times out, so that the UART gets its pins and can tell of that. */
int board_start(void) {
    int failed_step = 0;
    for (int n = 0; steps[n].verb != END; n++) {
        const uint32_t address = steps[n].address, value = steps[n].value;
        if (steps[n].verb == WRITE)
            REGISTER(address) = value;
        else if (steps[n].verb == SET)
            REGISTER(address) |= value;
        else if (steps[n].verb == CLEAR)
            REGISTER(address) &= ~value;
        else if (!await(address, value) && !failed_step)
            failed_step = n + 1;
        /* A peripheral takes a few cycles to wake once its clock is on. */
        synchronise();
    }
    if (BOARD_HAS_CACHES)
        start_caches();
    return failed_step;
}
