/* Loads and stores. The host is taken to be little-endian, as the boards are. */
#ifndef BUS_H
#define BUS_H

#include <string.h>

#include "flash.h"
#include "peripherals.h"

/* The architecture's ranges for peripherals, and the top of the code range, where vendors keep
 * identifiers and calibration values. */
static bool is_register(uint32_t address) {
    return address >= 0xA0000000u || address >> 29 == 2 ||
           (address >= 0x0B000000 && address < 0x20000000);
}

static inline uint32_t mask_of(uint32_t bytes) {
    return UINT32_MAX >> (32 - 8 * bytes);
}

/* An unaligned access is split into aligned ones. */
static inline void count_transfers(machine *m, uint32_t address, uint32_t bytes) {
    m->transfers++;
    if (!(address & (bytes - 1)))
        return;
    if (!(m->setup.instruction_set & HAS_THUMB2))
        fault(m, UNALIGNED, address);
    m->transfers += bytes == 4 && address & 1 ? 2 : 1;
}

static inline uint32_t load(machine *m, uint32_t address, uint32_t bytes) {
    const int region = region_of(m, address, bytes);
    uint32_t value = 0;
    if (region >= 0) {
        memcpy(&value, memory_at(m, region, address), 4); /* each memory has bytes to spare */
        m->reads_flash = m->setup.regions[region].is_flash;
        if (m->reads_flash && m->setup.wait_states) {
            const uint64_t now = m->counts.cycles + m->transfers;
            const uint64_t first = read_flash(m, &m->flash.data, address, now);
            wait_for_flash(m, read_flash(m, &m->flash.data, address + bytes - 1, first), now);
        }
    } else if (is_register(address)) {
        value = read_register(m, address & ~3u) >> 8 * (address & 3);
    } else {
        fault(m, BAD_ACCESS, address);
    }
    count_transfers(m, address, bytes);
    return value & mask_of(bytes);
}

static inline void store(machine *m, uint32_t address, uint32_t bytes, uint32_t value) {
    const int region = region_of(m, address, bytes);
    const uint32_t shift = 8 * (address & 3);
    if (region >= 0 && !m->setup.regions[region].is_flash) {
        uint8_t *memory = memory_at(m, region, address);
        for (uint32_t n = 0; n < bytes; n++)
            memory[n] = (uint8_t)(value >> 8 * n);
    } else if (region < 0 && is_register(address)) {
        write_register(m, address & ~3u, value << shift, mask_of(bytes) << shift);
    } else {
        fault(m, BAD_ACCESS, address);
    }
    count_transfers(m, address, bytes);
}

/* Instructions that move several words need an aligned address on every core. */
static inline uint32_t word_aligned(machine *m, uint32_t address) {
    if (address & 3)
        fault(m, UNALIGNED, address);
    return address;
}

#endif
