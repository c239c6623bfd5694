/* The state of a simulated board. The structs up to `report` are mirrored in native.py. */
#ifndef MACHINE_H
#define MACHINE_H

#include "instruction.h"

enum { MOST_REGIONS = 16, MOST_PRESETS = 32, MOST_READERS = 6, LINE_BYTES = 4096 };
enum pipeline { CORTEX_M0, CORTEX_M0_PLUS, CORTEX_M3, CORTEX_M4, CORTEX_M33, CORTEX_M7 };
enum stop { RUNNING, OUT_OF_TIME, WROTE_LINE, WANTS_INPUT, FAULTED, HALTED };

typedef struct {
    uint32_t address, bytes, is_flash;
} region;

/* A feature is on while all the bits of `mask` are set in the register at `address`. */
typedef struct {
    uint32_t address, mask;
} feature_switch;

typedef struct {
    /* A line holds 2^`shift` of the flash's, each of which is filled when it is read. */
    uint32_t lines, ways, shift;
    feature_switch enabled_by;
} cache_setup;

/* A register that always reads as one of two values, by whether input is waiting. */
typedef struct {
    uint32_t address, when_empty, when_waiting;
} uart_status;

typedef struct {
    uint32_t pipeline, instruction_set, vectors;
    region regions[MOST_REGIONS];
    uint32_t wait_states, sequential_wait_states, flash_line_bytes;
    /* Whether data shares the code's cache and its prefetch buffer. */
    uint32_t is_unified, has_prefetch;
    feature_switch prefetch_enabled_by;
    cache_setup code_cache, data_cache;
    uint32_t uart_receive, uart_transmit;
    uart_status uart_statuses[2];
    /* Its exception's number, or 0. Then the register that lets it interrupt, and the bits there
     * for a byte that has come and for room to send one. */
    uint32_t uart_exception, uart_interrupts, uart_receive_mask, uart_transmit_mask;
    /* Registers that are not 0 after a reset. */
    struct {
        uint32_t address, value;
    } presets[MOST_PRESETS];
} setup;

typedef struct {
    uint64_t instructions, cycles, stall_cycles, flash_wait_cycles;
} counts;

/* What a run leaves for the host. */
typedef struct {
    /* All the work between the last use of the UART and the line's first byte. */
    counts before_line;
    /* The part of that which the firmware timed, if it read a clock as mprof_runner.h does. */
    counts timed;
    uint32_t is_timed, input_taken, line_bytes;
    uint32_t fault_address, fault_status, accessed_address;
    uint8_t line[LINE_BYTES];
} report;

typedef struct {
    /* Each way holds a line's number plus 1, which of its parts it has, and its last use. */
    struct way {
        uint32_t tag, filled;
        uint64_t used;
    } *entries, *last;
    uint32_t sets, ways, shift;
    uint64_t uses;
    bool is_on;
} cache;

/* The code or the data side of the flash's interface. */
typedef struct {
    cache *cache;
    uint32_t line, prefetched_line;
    uint64_t ready, prefetch_ready;
    bool prefetches;
} flash_port;

typedef struct {
    cache code_cache, data_cache;
    flash_port code, data;
    uint32_t line_shift, last_read;
    uint64_t free_at;
} flash;

typedef struct {
    /* When each fetched word can be executed, by the low bits of its number. */
    uint64_t word_ready[8], bus_free_at;
    uint32_t next_word;
    /* The instruction before, and the registers that are not ready for the one after it. */
    uint64_t written, late, last_late;
    uint8_t unit, bytes, misaligned_run;
    bool set_flags, was_in_flash, can_pair, has_branched;
} pipeline_state;

typedef struct {
    uint32_t address, value;
    /* Its reads since the `writes`th write to any stub, and the times that it has been read after
     * such a write, since it was written itself. */
    uint32_t reads, writes, loops, value_before_polling;
    /* The latest places that have read it since that write, each with its return address. */
    uint32_t readers[MOST_READERS];
} stub;

enum { STUBS = 1 << 12, DECODED = 1 << 14 };

typedef struct {
    uint32_t r[REGISTERS], pc, s[32], fpscr;
    bool n, z, c, v, q, uses_floats;
    uint8_t ge, it_state;
    uint32_t exception, other_sp, primask, basepri, control, vector_table;
    bool systick_is_pending, pendsv_is_pending;
    uint32_t systick_control, systick_reload;
    uint64_t systick_wraps_at, cycle_counter_start;

    setup setup;
    uint8_t *memories[MOST_REGIONS];
    counts counts;
    flash flash;
    pipeline_state pipeline;
    /* The bus transfers of the current instruction, and whether they read the flash. */
    uint32_t transfers;
    bool reads_flash;

    stub stubs[STUBS];
    /* The writes to any stub, and the reads of the UART's status since it was last used. */
    uint32_t stub_writes, empty_polls;
    /* Which of the UART's interrupts are enabled, and when the next one or next byte may come. */
    bool interrupts_on_input, interrupts_for_output;
    uint64_t uart_interrupts_at, next_input_at;
    const uint8_t *input;
    uint32_t input_bytes;
    counts at_uart, at_clock_reads[3];
    uint32_t clock_reads, clock_read_at;

    enum stop stop;
    report report;
    instruction decoded[DECODED];
} machine;

/* The bits of Arm's Configurable Fault Status Register. */
enum { BAD_FETCH = 1 << 8, BAD_ACCESS = 1 << 9, BAD_INSTRUCTION = 1 << 16, UNALIGNED = 1 << 24 };

static void fault(machine *m, uint32_t status, uint32_t accessed) {
    if (m->stop == FAULTED)
        return;
    m->stop = FAULTED;
    m->report.fault_address = m->pc;
    m->report.fault_status = status;
    m->report.accessed_address = accessed;
}

static inline uint64_t later(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline uint64_t excess(uint64_t a, uint64_t b) {
    return a > b ? a - b : 0;
}

/* Returns the index of the region that holds some bytes, or -1. */
static inline int region_of(const machine *m, uint32_t address, uint32_t bytes) {
    for (int n = 0; n < MOST_REGIONS && m->setup.regions[n].bytes; n++) {
        const region *each = &m->setup.regions[n];
        if ((uint64_t)(address - each->address) + bytes <= each->bytes)
            return n;
    }
    return -1;
}

static inline uint8_t *memory_at(const machine *m, int region, uint32_t address) {
    return m->memories[region] + (address - m->setup.regions[region].address);
}

#endif
