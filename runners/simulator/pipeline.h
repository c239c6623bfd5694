/* How many cycles each core takes for an instruction. Sources: docs/explanation/emulation.md.
 *
 * The cycles in which a core does an instruction's work are counted as they are. Those in which it
 * waits for a result, for the bus or for its pipeline to refill are counted as stalls too. */
#ifndef PIPELINE_H
#define PIPELINE_H

#include "execute.h"

/* An instruction that has been executed, or skipped by its condition. */
typedef struct {
    const instruction *i;
    uint32_t pc, transfers;
    bool set_flags, has_branched;
} retired;

typedef struct {
    int work, stalls;
} cost;

/* How many words each core fetches ahead, and the cycles from a fetch to its execution. */
static const struct {
    uint8_t words_ahead, latency;
} FETCHING[] = {[CORTEX_M0] = {2, 2}, [CORTEX_M0_PLUS] = {1, 1}, [CORTEX_M3] = {3, 2},
                [CORTEX_M4] = {3, 2}, [CORTEX_M33] = {3, 2},     [CORTEX_M7] = {6, 0}};

/* Fetches past a branch too, as the cores do, which can keep the flash busy. */
static inline void fetch(machine *m, uint32_t bytes) {
    pipeline_state *p = &m->pipeline;
    const uint32_t last = (m->pc + bytes - 1) >> 2, latency = FETCHING[m->setup.pipeline].latency;
    uint64_t now = m->counts.cycles;
    if (p->has_branched) {
        p->next_word = m->pc >> 2;
        now -= latency + (last - p->next_word);
        p->bus_free_at = 0;
    }
    for (; p->next_word <= last + FETCHING[m->setup.pipeline].words_ahead; p->next_word++) {
        const uint64_t asked = later(now, p->bus_free_at);
        const uint64_t arrives = read_flash(m, &m->flash.code, p->next_word << 2, asked);
        p->bus_free_at = arrives + !!latency;
        p->word_ready[p->next_word % 8] = arrives + latency;
    }
    wait_for_flash(m, p->word_ready[last % 8], m->counts.cycles);
}

/* The divider finds about four bits of the quotient in a cycle. */
static int divide_cycles(const machine *m, const instruction *i) {
    const int32_t quotient = (int32_t)m->r[i->d];
    const uint32_t size = (uint32_t)(i->flags & SIGNED && quotient < 0 ? ~quotient : quotient);
    return size ? 4 + (32 - (int)leading_zeros(size)) / 4 : 2;
}

static inline int work_of(const machine *m, retired r) {
    switch (r.i->unit) {
    case UNIT_DIVIDE:
        return divide_cycles(m, r.i);
    case UNIT_FLOAT_MAC:
        return 3;
    case UNIT_FLOAT_DIVIDE:
        return 14;
    default:
        return r.transfers ? (int)r.transfers : 1;
    }
}

static inline bool is_direct(const instruction *i) {
    return i->operation == CBZ || (i->operation == ADD && i->m == IMMEDIATE);
}

static inline bool is_misaligned_32(const machine *m, uint32_t address) {
    const int region = region_of(m, address, 2);
    return address & 2 && region >= 0 && memory_at(m, region, address)[1] >= 0xE8;
}

static inline cost on_cortex_m0(const machine *m, retired r) {
    const int refill = m->setup.pipeline == CORTEX_M0 ? 2 : 1;
    const int work = r.i->unit == UNIT_SYSTEM ? 2 + refill : r.i->bytes == 4 ? 2 : work_of(m, r);
    return (cost){work, !!r.transfers + r.has_branched * (refill + !!r.transfers)};
}

/* Also the Cortex-M3, whose multiplier is slower. */
static inline cost on_cortex_m4(machine *m, retired r) {
    pipeline_state *p = &m->pipeline;
    const instruction *i = r.i;
    const bool needs_address = i->addresses & p->written, follows_load = p->unit == UNIT_LOAD;
    const bool overlaps = follows_load && !needs_address && p->was_in_flash == m->reads_flash;
    cost c = {i->operation == IT && p->bytes == 2 ? 0 : work_of(m, r), 0};
    if (i->unit == UNIT_LOAD)
        c.stalls = !overlaps + (p->unit == UNIT_STORE);
    else if (i->unit == UNIT_STORE)
        c.stalls = i->m != IMMEDIATE && !overlaps;
    else if (r.transfers)
        c.stalls = 1 + (i->unit == UNIT_LOAD_MANY && p->unit == UNIT_STORE);
    else if (i->unit == UNIT_MULTIPLY && m->setup.pipeline == CORTEX_M3)
        c.work = i->operation == LONG_MULTIPLY ? 4 : 1 + (i->a != ZERO);
    /* No result is forwarded to an address, nor from one floating-point operation to the next. */
    c.stalls += needs_address && p->unit != UNIT_LOAD && p->unit != UNIT_LOAD_MANY;
    c.stalls += p->unit >= UNIT_FLOAT && (i->reads & p->written) >> 32;
    /* After an instruction of several cycles, the third one in a row that straddles two words
     * finds the fetch queue empty. */
    if (i->bytes == 2 || !(r.pc & 2))
        p->misaligned_run = 0;
    else if (p->misaligned_run && ++p->misaligned_run == 4)
        c.stalls++, p->misaligned_run = 0;
    if (c.work + c.stalls > 1 && !p->misaligned_run && r.transfers)
        p->misaligned_run = 1;
    if (r.has_branched)
        c.stalls += (is_direct(i) ? 1 : r.transfers ? 3 : 2) + is_misaligned_32(m, m->r[PC] & ~1u);
    return c;
}

static inline bool has_late_result(const instruction *i) {
    return i->unit != UNIT_ALU && i->unit != UNIT_BITS && i->unit != UNIT_DIVIDE;
}

static inline cost on_cortex_m33(machine *m, retired r) {
    pipeline_state *p = &m->pipeline;
    const instruction *i = r.i;
    cost c = {work_of(m, r), !!(i->reads & ~i->late_reads & p->late)};
    c.work += r.set_flags && (i->unit == UNIT_MULTIPLY || i->flags & ROTATED) && i->n != ZERO;
    /* A short IT, NOP or branch goes with a short instruction before it. */
    const bool is_light = i->operation == IT || i->operation == NOP || (i->d == PC && is_direct(i));
    const bool pairs =
        is_light && i->bytes == 2 && p->can_pair && !(r.has_branched && p->set_flags);
    c.work -= pairs;
    p->can_pair = i->bytes == 2 && !pairs && !r.has_branched;
    if (r.has_branched)
        c.stalls += (r.transfers ? 3 : is_direct(i) ? 1 : 2) + is_misaligned_32(m, m->r[PC] & ~1u);
    p->late = has_late_result(i) ? i->writes : 0;
    /* All but the last word of several have arrived. */
    if (i->unit == UNIT_LOAD_MANY && i->writes)
        p->late = i->operation == LOAD_PAIR ? 1u << i->a
                                            : UINT64_C(1) << (63 - __builtin_clzll(i->writes));
    return c;
}

/* Arm publishes no timings for it. This has its dual issue, and takes each branch as predicted. */
static inline cost on_cortex_m7(machine *m, retired r) {
    pipeline_state *p = &m->pipeline;
    const instruction *i = r.i;
    const int unit = i->unit == UNIT_SIMD ? UNIT_BITS : i->unit;
    const uint64_t early = i->reads & ~i->late_reads;
    const bool has_twin = unit == UNIT_ALU || unit == UNIT_LOAD;
    const bool is_free = has_twin || unit != (p->unit == UNIT_SIMD ? UNIT_BITS : p->unit);
    const bool pairs = p->can_pair && is_free && !(i->reads & p->written) && !(early & p->late);
    const bool is_slow = unit == UNIT_MULTIPLY || unit == UNIT_LOAD || unit >= UNIT_LOAD_MANY;
    const uint64_t late = is_slow ? i->writes : 0;
    const int work = r.transfers > 1 ? ((int)r.transfers + 1) / 2 : work_of(m, r);
    const uint64_t waited = early & p->last_late;
    cost c = {work - pairs, pairs || !waited ? 0 : p->unit >= UNIT_FLOAT ? 2 : 1};
    c.stalls += r.has_branched && !is_direct(i) ? 4 : 0;
    /* `late` is from the cycle before the one that may still take a second instruction. */
    p->late = pairs || c.stalls ? 0 : p->last_late;
    p->last_late = pairs ? p->last_late | late : late;
    p->can_pair = !pairs && !r.has_branched && work == 1;
    return c;
}

static inline void retire(machine *m, retired r) {
    pipeline_state *p = &m->pipeline;
    const uint32_t core = m->setup.pipeline;
    const cost c = core <= CORTEX_M0_PLUS ? on_cortex_m0(m, r)
                   : core <= CORTEX_M4    ? on_cortex_m4(m, r)
                   : core == CORTEX_M33   ? on_cortex_m33(m, r)
                                          : on_cortex_m7(m, r);
    m->counts.instructions++;
    m->counts.cycles += (uint64_t)(c.work + c.stalls);
    m->counts.stall_cycles += (uint64_t)c.stalls;
    p->written = r.has_branched ? 0 : r.i->writes | (r.i->flags & WRITES_BACK ? 1u << r.i->n : 0);
    p->unit = r.has_branched ? UNIT_ALU : r.i->unit;
    p->bytes = r.has_branched ? 0 : r.i->bytes;
    p->set_flags = r.set_flags, p->was_in_flash = m->reads_flash, p->has_branched = r.has_branched;
}

#endif
