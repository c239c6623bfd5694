/* Runs a Cortex-M's firmware, and counts the cycles that a real board would take.
 *
 * It is a library, which profiler_cli/devices/mcu/simulator/native.py builds and calls. */
#include <stdlib.h>

#include "decode.h"
#include "pipeline.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED __attribute__((visibility("default")))
#endif

#define EXCEPTION_RETURNS 0xFF000000u
/* Reads take a whole word. */
enum { SPARE_BYTES = 4 };

static bool make_cache(cache *c, cache_setup size) {
    c->ways = size.lines ? size.ways : 1;
    c->sets = size.lines ? size.lines / size.ways : 1;
    c->shift = size.shift;
    return (c->last = c->entries = calloc(size.lines + 1, sizeof *c->entries));
}

EXPORTED void simulator_destroy(machine *m) {
    for (int n = 0; n < MOST_REGIONS; n++)
        free(m->memories[n]);
    free(m->flash.code_cache.entries);
    free(m->flash.data_cache.entries);
    free(m);
}

/* Returns NULL if this machine lacks the memory. */
EXPORTED machine *simulator_create(const setup *s) {
    machine *m = calloc(1, sizeof *m);
    if (!m)
        return NULL;
    flash *f = &m->flash;
    bool is_whole = make_cache(&f->code_cache, s->code_cache);
    is_whole &= make_cache(&f->data_cache, s->data_cache);
    for (int n = 0; n < MOST_REGIONS && s->regions[n].bytes; n++)
        is_whole &= !!(m->memories[n] = calloc((size_t)s->regions[n].bytes + SPARE_BYTES, 1));
    if (!is_whole) {
        simulator_destroy(m);
        return NULL;
    }
    m->setup = *s;
    m->stub_writes = 1;
    f->line_shift = (uint32_t)__builtin_ctz(s->flash_line_bytes);
    f->code =
        (flash_port){.cache = &f->code_cache, .line = UINT32_MAX, .prefetched_line = UINT32_MAX};
    f->data = f->code;
    f->data.cache = s->is_unified ? &f->code_cache : &f->data_cache;
    for (int n = 0; n < MOST_PRESETS && s->presets[n].address; n++)
        stub_at(m, s->presets[n].address)->value = s->presets[n].value;
    follow_switches(m);
    for (int n = 0; n < DECODED; n++)
        m->decoded[n] = decode(0, s->instruction_set);
    return m;
}

/* Returns whether the bytes lie in one of the board's memories. */
EXPORTED bool simulator_load(machine *m, uint32_t address, const uint8_t *data, uint32_t bytes) {
    const int region = region_of(m, address, bytes);
    if (region >= 0)
        memcpy(memory_at(m, region, address), data, bytes);
    return region >= 0;
}

EXPORTED const report *simulator_reset(machine *m) {
    m->vector_table = m->setup.vectors;
    m->systick_wraps_at = UINT64_MAX;
    m->r[SP] = load(m, m->vector_table, 4);
    m->pc = load(m, m->vector_table + 4, 4) & ~1u;
    pass_exception_cycles(m);
    return &m->report;
}

static inline const instruction *next_instruction(machine *m, int region) {
    uint16_t halves[2];
    memcpy(halves, memory_at(m, region, m->pc), sizeof halves);
    const uint32_t encoding =
        is_32_bits(halves[0]) ? (uint32_t)halves[0] << 16 | halves[1] : halves[0];
    instruction *i = &m->decoded[m->pc / 2 % DECODED];
    if (i->encoding != encoding)
        *i = decode(encoding, m->setup.instruction_set);
    return i;
}

/* For a branch to itself that no interrupt can leave, which is how error handlers end. */
static void halt(machine *m) {
    m->stop = HALTED;
    m->report.fault_address = m->pc;
    m->report.accessed_address = m->r[LR] & ~1u;
}

static inline void step(machine *m, int region) {
    const instruction *i = next_instruction(m, region);
    if (m->setup.wait_states && m->setup.regions[region].is_flash)
        fetch(m, i->bytes);
    const uint32_t it = m->it_state, condition = it ? it >> 4 : i->condition;
    m->it_state = it & 7 ? (it & 0xE0) | (it << 1 & 0x1F) : 0;
    m->r[PC] = m->pc + 4;
    m->r[ALIGNED_PC] = m->r[PC] & ~3u;
    m->transfers = 0, m->reads_flash = false;
    retired r = {.i = i, .pc = m->pc};
    instruction skipped;
    if (condition == ALWAYS || holds(m, condition)) {
        r.set_flags = i->flags & (it ? SETS_FLAGS : SETS_FLAGS | SETS_FLAGS_OUTSIDE_IT);
        r.has_branched = execute(m, i, r.set_flags);
        r.transfers = m->transfers;
    } else {
        skipped = (instruction){.operation = NOP, .bytes = i->bytes};
        r.i = &skipped;
    }
    retire(m, r);
    if (r.has_branched && m->r[PC] >> 1 == m->pc >> 1 && (m->primask || m->exception))
        halt(m);
    m->pc = r.has_branched ? m->r[PC] & ~1u : m->pc + i->bytes;
    if (r.has_branched && m->exception && m->pc >= EXCEPTION_RETURNS)
        return_from_exception(m, m->r[PC]);
    else if (r.i->operation == SVC)
        enter_exception(m, SVCALL);
    take_interrupts(m);
}

/* Runs until the board writes a line, waits for more than `input`, or has had `instructions`. */
EXPORTED int simulator_run(machine *m, const uint8_t *input, uint32_t input_bytes,
                           uint32_t instructions) {
    if (m->stop >= FAULTED)
        return (int)m->stop;
    if (m->stop == WROTE_LINE)
        m->report.line_bytes = 0;
    m->input = input, m->input_bytes = input_bytes, m->report.input_taken = 0;
    m->stop = RUNNING, m->empty_polls = 0;
    for (int region = 0; !m->stop; instructions--) {
        if (m->pc - m->setup.regions[region].address >= m->setup.regions[region].bytes)
            region = region_of(m, m->pc, 2);
        if (region < 0)
            fault(m, BAD_FETCH, m->pc);
        else if (!instructions)
            m->stop = OUT_OF_TIME;
        else
            step(m, region);
    }
    return (int)m->stop;
}
