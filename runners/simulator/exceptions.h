/* The special registers, and exceptions: SysTick, PendSV and SVCall, which a scheduler needs, and
 * the UART's. No exception interrupts another, and no other peripheral interrupts at all. */
#ifndef EXCEPTIONS_H
#define EXCEPTIONS_H

#include "bus.h"

enum { SVCALL = 11, PENDSV = 14, SYSTICK = 15 };
enum { USES_PSP = 2, RETURNS_TO_PSP = 4, WITHOUT_FLOATS = 16, FRAME_WAS_PADDED = 1 << 9 };
enum { FRAME_WORDS = 8, FLOAT_FRAME_WORDS = 18, EXCEPTION_CYCLES = 12 };
/* The time that a program gets between two bytes, to take each from its interrupt handler. */
enum { CYCLES_BETWEEN_BYTES = 1000 };
static const uint8_t STACKED[] = {0, 1, 2, 3, 12, LR};

static uint32_t status_flags(const machine *m) {
    return (uint32_t)m->n << 31 | m->z << 30 | m->c << 29 | m->v << 28 | m->q << 27 | m->ge << 16;
}

static void set_conditions(machine *m, uint32_t word) {
    m->n = bit(word, 31), m->z = bit(word, 30), m->c = bit(word, 29), m->v = bit(word, 28);
}

static void set_control(machine *m, uint32_t control) {
    if ((control ^ m->control) & USES_PSP) {
        const uint32_t sp = m->r[SP];
        m->r[SP] = m->other_sp, m->other_sp = sp;
    }
    m->control = control & 3;
}

/* Returns the special registers that are plain words, by their numbers in MRS and MSR. */
static uint32_t *special_register(machine *m, uint32_t number) {
    if (number == 8 || number == 9)
        return (number == 9) == !!(m->control & USES_PSP) ? &m->r[SP] : &m->other_sp;
    return number == 16 ? &m->primask : number == 17 || number == 18 ? &m->basepri : NULL;
}

static uint32_t read_special(machine *m, uint32_t number) {
    if (number < 8)
        return (number & 4 ? 0 : status_flags(m)) | (number & 1 ? m->exception : 0);
    const uint32_t *word = special_register(m, number);
    return word ? *word : number == 20 ? m->control | m->uses_floats << 2 : 0;
}

static void write_special(machine *m, uint32_t code, uint32_t value) {
    const uint32_t number = code & 255;
    uint32_t *word = special_register(m, number);
    if (word)
        *word = value;
    if (number < 4 && bit(code, 11))
        set_conditions(m, value), m->q = bit(value, 27);
    if (number < 4 && bit(code, 10))
        m->ge = bits(value, 19, 16);
    if (number == 20) {
        set_control(m, m->exception ? value & 1 : value);
        m->uses_floats = bit(value, 2);
    }
}

static void pass_exception_cycles(machine *m) {
    m->counts.cycles += EXCEPTION_CYCLES;
    m->counts.stall_cycles += EXCEPTION_CYCLES;
    m->pipeline.has_branched = true;
}

static void enter_exception(machine *m, uint32_t number) {
    const uint32_t unpadded = m->r[SP] - 4 * (FRAME_WORDS + m->uses_floats * FLOAT_FRAME_WORDS);
    const uint32_t frame = m->r[SP] = unpadded & ~7u, it = m->it_state;
    for (int n = 0; n < 6; n++)
        store(m, frame + 4 * n, 4, m->r[STACKED[n]]);
    store(m, frame + 24, 4, m->pc);
    store(m, frame + 28, 4,
          status_flags(m) | 1 << 24 | (it & 3) << 25 | it >> 2 << 10 |
              (frame != unpadded) * FRAME_WAS_PADDED);
    for (int n = 0; m->uses_floats && n <= 16; n++)
        store(m, frame + 4 * (FRAME_WORDS + n), 4, n < 16 ? m->s[n] : m->fpscr);
    m->r[LR] = 0xFFFFFFE9 | !m->uses_floats * WITHOUT_FLOATS |
               (m->control & USES_PSP ? RETURNS_TO_PSP : 0);
    set_control(m, m->control & ~USES_PSP);
    m->exception = number, m->it_state = 0, m->uses_floats = false;
    m->pc = load(m, m->vector_table + 4 * number, 4) & ~1u;
    pass_exception_cycles(m);
}

static void return_from_exception(machine *m, uint32_t code) {
    set_control(m, m->control | (code & RETURNS_TO_PSP ? USES_PSP : 0));
    const uint32_t frame = m->r[SP], status = load(m, frame + 28, 4);
    m->uses_floats = !(code & WITHOUT_FLOATS);
    for (int n = 0; n < 6; n++)
        m->r[STACKED[n]] = load(m, frame + 4 * n, 4);
    for (int n = 0; m->uses_floats && n <= 16; n++)
        *(n < 16 ? &m->s[n] : &m->fpscr) = load(m, frame + 4 * (FRAME_WORDS + n), 4);
    m->pc = load(m, frame + 24, 4) & ~1u;
    m->r[SP] +=
        4 * (FRAME_WORDS + m->uses_floats * FLOAT_FRAME_WORDS + !!(status & FRAME_WAS_PADDED));
    write_special(m, 3 << 10, status);
    if (m->exception == m->setup.uart_exception)
        m->uart_interrupts_at = m->counts.cycles + CYCLES_BETWEEN_BYTES;
    m->exception = 0, m->it_state = bits(status, 15, 10) << 2 | bits(status, 26, 25);
    pass_exception_cycles(m);
}

static inline void take_interrupts(machine *m) {
    if (m->counts.cycles >= m->systick_wraps_at) {
        m->systick_wraps_at += m->systick_reload + 1;
        m->systick_control |= SYSTICK_HAS_WRAPPED;
        m->systick_is_pending |= m->systick_control & SYSTICK_INTERRUPTS;
    }
    const bool has_input = m->interrupts_on_input && m->report.input_taken < m->input_bytes &&
                           m->counts.cycles >= m->next_input_at;
    const bool uart_is_pending = has_input || m->interrupts_for_output;
    if (!(m->systick_is_pending | m->pendsv_is_pending | uart_is_pending) || m->exception ||
        m->primask || m->basepri)
        return;
    if (m->systick_is_pending) {
        m->systick_is_pending = false;
        enter_exception(m, SYSTICK);
    } else if (m->pendsv_is_pending) {
        m->pendsv_is_pending = false;
        enter_exception(m, PENDSV);
    } else if (m->counts.cycles >= m->uart_interrupts_at) {
        enter_exception(m, m->setup.uart_exception);
    }
}

#endif
