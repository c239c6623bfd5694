/* The registers outside the memories: the core's own, a UART, and stubs for all others.
 *
 * A stub keeps what is written to it. Firmware that polls one is waiting for a clock or a supply to
 * be ready, so its bits are flipped in turn until the loop ends. It starts at 0, or at its preset.
 */
#ifndef PERIPHERALS_H
#define PERIPHERALS_H

#include "machine.h"

#define DWT_CYCCNT 0xE0001004u
#define SYST_CSR 0xE000E010u
#define SYST_RVR 0xE000E014u
#define SYST_CVR 0xE000E018u
#define NVIC_ISER 0xE000E100u
#define NVIC_ICER 0xE000E180u
#define ICSR 0xE000ED04u
#define VTOR 0xE000ED08u

enum { FIRST_IRQ = 16, NVIC_BYTES = 64 };
enum { SYSTICK_ON = 1, SYSTICK_INTERRUPTS = 2, SYSTICK_HAS_WRAPPED = 1 << 16 };
enum { CLEAR_SYSTICK = 25, SET_SYSTICK = 26, CLEAR_PENDSV = 27, SET_PENDSV = 28 };
enum { READS_FOR_EACH_LOOP = 70, MOST_LOOPS = 8 };
enum { POLLS_BEFORE_IDLE = 64 };
/* A real host answers late. Firmware whose handler prints must not be interrupted in printing. */
enum { CYCLES_BEFORE_ANSWER = 20000 };

static stub *stub_at(machine *m, uint32_t address) {
    uint32_t at = address * 2654435761u >> 20;
    for (int tries = 0; tries < STUBS; tries++, at = (at + 1) % STUBS)
        if (m->stubs[at].address == address || !m->stubs[at].address)
            break;
    m->stubs[at].address = address;
    return &m->stubs[at];
}

static bool is_switched_on(machine *m, feature_switch which) {
    return !which.mask || (stub_at(m, which.address)->value & which.mask) == which.mask;
}

static void follow_switches(machine *m) {
    const setup *s = &m->setup;
    flash *f = &m->flash;
    f->code_cache.is_on = s->code_cache.lines && is_switched_on(m, s->code_cache.enabled_by);
    f->data_cache.is_on = s->data_cache.lines && is_switched_on(m, s->data_cache.enabled_by);
    f->code.prefetches = s->has_prefetch && is_switched_on(m, s->prefetch_enabled_by);
    f->data.prefetches = f->code.prefetches && s->is_unified;
    const uint32_t irq = s->uart_exception - FIRST_IRQ;
    if (s->uart_exception && bit(stub_at(m, NVIC_ISER + irq / 32 * 4)->value, irq % 32)) {
        m->interrupts_on_input = stub_at(m, s->uart_interrupts)->value & s->uart_receive_mask;
        m->interrupts_for_output = stub_at(m, s->uart_interrupts)->value & s->uart_transmit_mask;
        if (m->interrupts_on_input && !m->next_input_at)
            m->next_input_at = m->counts.cycles + CYCLES_BEFORE_ANSWER;
    } else {
        m->interrupts_on_input = m->interrupts_for_output = false;
    }
}

/* Returns whether this place has read a stub before, as a loop that polls it has. */
static bool reads_again(const machine *m, stub *s) {
    const uint32_t place = m->pc + m->r[LR] * 2654435761u;
    for (int n = 0; n < MOST_READERS; n++)
        if (s->readers[n] == place)
            return true;
    memmove(s->readers + 1, s->readers, sizeof s->readers - sizeof place);
    s->readers[0] = place;
    return false;
}

/* Tries each bit, each two neighbours, and then values that look like a counter's. It starts from
 * the top, since a UART's error flags lie below those that say that it is ready. A loop with a
 * timeout polls a timer too. That has been read in more loops, so it is changed later. */
static uint32_t read_stub(machine *m, uint32_t address) {
    stub *s = stub_at(m, address);
    if (s->writes != m->stub_writes)
        *s = (stub){.address = address,
                    .value = s->value,
                    .writes = m->stub_writes,
                    .loops = s->loops + (s->loops < MOST_LOOPS)};
    if (!reads_again(m, s)) { /* the value that ended the last loop stays */
        s->reads = 0, s->value_before_polling = s->value;
        return s->value;
    }
    const uint32_t patience = s->loops * READS_FOR_EACH_LOOP;
    if (s->reads++ >= patience && !m->exception) {
        const uint32_t attempt = s->reads - 1 - patience, tried = attempt < 32 ? 1 : 3;
        if (attempt < 64)
            s->value = s->value_before_polling ^ tried << (31 - attempt % 32);
        else
            s->value = attempt < 66 ? attempt - 65 : attempt * 2654435761u;
    }
    return s->value;
}

static uint64_t compute_cycles(counts c) {
    return c.cycles - c.stall_cycles - c.flash_wait_cycles;
}

/* No part goes below 0, as it would where reading a clock waits longer than a tiny layer does. */
static counts minus(counts a, counts b) {
    const uint64_t stalls = excess(a.stall_cycles, b.stall_cycles);
    const uint64_t waits = excess(a.flash_wait_cycles, b.flash_wait_cycles);
    const uint64_t cycles = excess(compute_cycles(a), compute_cycles(b)) + stalls + waits;
    return (counts){excess(a.instructions, b.instructions), cycles, stalls, waits};
}

static void note_uart_use(machine *m) {
    m->at_uart = m->counts;
    m->clock_reads = m->empty_polls = 0;
    m->stub_writes++;
}

/* Whatever register firmware reads first after a command is its clock. The first two readings and
 * the last are kept, so any timer serves, though none but the core's is simulated. */
static void note_clock_read(machine *m) {
    if (!m->clock_reads)
        m->clock_read_at = m->pc;
    if (m->clock_read_at == m->pc) {
        m->at_clock_reads[m->clock_reads < 2 ? m->clock_reads : 2] = m->counts;
        m->clock_reads++;
    }
}

static void transmit(machine *m, uint8_t byte) {
    report *r = &m->report;
    if (!r->line_bytes) {
        const counts *at = m->at_clock_reads;
        r->before_line = minus(m->counts, m->at_uart);
        r->timed = minus(minus(at[2], at[1]), minus(at[1], at[0]));
        r->is_timed = m->clock_reads >= 3;
    }
    note_uart_use(m);
    m->next_input_at = m->counts.cycles + CYCLES_BEFORE_ANSWER;
    r->line[r->line_bytes++] = byte;
    if (byte == '\n' || r->line_bytes == LINE_BYTES)
        m->stop = WROTE_LINE;
}

static void restart_systick(machine *m) {
    const bool runs = m->systick_control & SYSTICK_ON && m->systick_reload;
    m->systick_wraps_at = runs ? m->counts.cycles + m->systick_reload + 1 : UINT64_MAX;
}

static uint32_t read_register(machine *m, uint32_t address) {
    const bool has_input = m->report.input_taken < m->input_bytes;
    for (const uart_status *s = m->setup.uart_statuses; s < m->setup.uart_statuses + 2; s++)
        if (address == s->address) {
            if (!has_input && ++m->empty_polls > POLLS_BEFORE_IDLE)
                m->stop = WANTS_INPUT;
            return has_input ? s->when_waiting : s->when_empty;
        }
    if (address == m->setup.uart_receive) {
        note_uart_use(m);
        return has_input ? m->input[m->report.input_taken++] : 0;
    }
    if (!m->exception)
        note_clock_read(m);
    const uint32_t control = m->systick_control;
    switch (address) {
    case DWT_CYCCNT:
        return (uint32_t)(m->counts.cycles - m->cycle_counter_start);
    case SYST_CSR:
        m->systick_control &= ~SYSTICK_HAS_WRAPPED;
        return control;
    case SYST_RVR:
        return m->systick_reload;
    case SYST_CVR:
        if (m->systick_wraps_at == UINT64_MAX || m->systick_wraps_at < m->counts.cycles)
            return 0;
        return (uint32_t)((m->systick_wraps_at - m->counts.cycles) % (m->systick_reload + 1));
    case ICSR:
        return m->exception | m->systick_is_pending << SET_SYSTICK |
               m->pendsv_is_pending << SET_PENDSV;
    case VTOR:
        return m->vector_table;
    default:
        return read_stub(m, address);
    }
}

/* `mask` has the bits that are written. */
static void write_register(machine *m, uint32_t address, uint32_t value, uint32_t mask) {
    if (address == m->setup.uart_transmit) {
        transmit(m, (uint8_t)value);
    } else if (address == DWT_CYCCNT) {
        m->cycle_counter_start = m->counts.cycles - value;
    } else if (address == SYST_CSR || address == SYST_CVR) {
        m->systick_control = address == SYST_CSR ? value & 7 : m->systick_control;
        restart_systick(m);
    } else if (address == SYST_RVR) {
        m->systick_reload = value & 0xFFFFFF;
    } else if (address == ICSR) {
        m->systick_is_pending =
            bit(value, SET_SYSTICK) || (m->systick_is_pending && !bit(value, CLEAR_SYSTICK));
        m->pendsv_is_pending =
            bit(value, SET_PENDSV) || (m->pendsv_is_pending && !bit(value, CLEAR_PENDSV));
    } else if (address == VTOR) {
        /* Some chips show their flash at address 0 too, and their start-up code points there. */
        m->vector_table = region_of(m, value, 64) < 0 ? m->setup.vectors : value;
    } else if (address - NVIC_ISER < NVIC_BYTES) {
        stub_at(m, address)->value |= value;
        follow_switches(m);
    } else if (address - NVIC_ICER < NVIC_BYTES) {
        stub_at(m, address - NVIC_ICER + NVIC_ISER)->value &= ~value;
        follow_switches(m);
    } else {
        stub *s = stub_at(m, address);
        s->value = (s->value & ~mask) | (value & mask);
        s->loops = 0;
        m->stub_writes += !m->exception;
        follow_switches(m);
    }
}

#endif
