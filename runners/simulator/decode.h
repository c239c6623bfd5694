/* Decodes an instruction, and works out which unit and which registers it uses. */
#ifndef DECODE_H
#define DECODE_H

#include "decode_32.h"

static uint64_t core_set(uint32_t number) {
    return number <= PC ? 1u << number : 0;
}

static uint64_t float_set(uint32_t first, uint32_t words) {
    return ((UINT64_C(1) << words) - 1) << 32 << first;
}

static int unit_of(const instruction *i) {
    switch (i->operation) {
    case MRS:
    case MSR:
    case SVC:
        return UNIT_SYSTEM;
    case EXTEND:
        return i->n == ZERO ? UNIT_BITS : UNIT_SIMD;
    case EXTRACT:
    case INSERT:
    case REVERSE:
    case CLZ:
        return UNIT_BITS;
    case DIVIDE:
        return UNIT_DIVIDE;
    case LOAD:
    case TABLE_BRANCH:
        return UNIT_LOAD;
    case STORE:
        return UNIT_STORE;
    case LOAD_PAIR:
    case LOAD_MANY:
        return UNIT_LOAD_MANY;
    case STORE_PAIR:
    case STORE_MANY:
        return UNIT_STORE_MANY;
    case FLOAT_LOAD:
        return i->width == 1 ? UNIT_LOAD : UNIT_LOAD_MANY;
    case FLOAT_STORE:
        return i->width == 1 ? UNIT_STORE : UNIT_STORE_MANY;
    case FLOAT_MLA:
    case FLOAT_FMA:
        return UNIT_FLOAT_MAC;
    case FLOAT_DIVIDE:
    case FLOAT_ROOT:
        return UNIT_FLOAT_DIVIDE;
    }
    if (i->operation >= FLOAT_LOAD)
        return UNIT_FLOAT;
    if (i->operation >= MLA)
        return UNIT_MULTIPLY;
    if (i->operation >= SATURATE)
        return UNIT_SIMD;
    const bool is_shifted = i->shift || i->flags & ROTATED;
    return is_shifted && i->n != ZERO ? UNIT_SHIFTED_ALU : UNIT_ALU;
}

static void list_float_registers(instruction *i) {
    const uint32_t words = i->flags & DOUBLE ? 2 : 1;
    const uint64_t core = core_set(i->n) | core_set(i->a), moved = float_set(i->d, i->width & 63);
    switch (i->operation) {
    case FLOAT_LOAD:
    case CORE_TO_FLOAT:
        i->reads = core, i->writes = moved;
        return;
    case FLOAT_STORE:
        i->reads = core | moved, i->late_reads = moved, i->writes = 0;
        return;
    case FLOAT_TO_CORE:
        i->reads = moved, i->writes = core;
        return;
    case READ_FPSCR:
    case WRITE_FPSCR:
        return;
    }
    const bool has_first =
        i->operation >= FLOAT_ADD && i->operation <= FLOAT_EXTREME && i->operation != FLOAT_ROOT;
    const bool is_with_zero = i->operation == FLOAT_COMPARE && bit(i->encoding, 16);
    i->writes = i->operation == FLOAT_COMPARE ? 0 : float_set(i->d, words);
    i->reads = (has_first ? float_set(i->n, words) : 0) |
               (is_with_zero || i->flags & ROTATED ? 0 : float_set(i->m, words)) |
               (i->unit == UNIT_FLOAT_MAC ? i->writes : 0);
}

static void list_registers(instruction *i) {
    const uint64_t d = core_set(i->d), a = core_set(i->a),
                   operands = core_set(i->n) | core_set(i->m);
    const bool is_long = i->operation >= LONG_MULTIPLY && i->operation <= UMAAL;
    i->writes = d | (i->flags & LINKS ? core_set(LR) : 0);
    if (i->operation == STORE || i->operation == STORE_PAIR)
        i->late_reads = d | a, i->writes = 0;
    else if (i->operation == STORE_MANY)
        i->late_reads = i->imm;
    else if (i->operation == LOAD_MANY || i->operation == LOAD_PAIR)
        i->writes |= i->operation == LOAD_PAIR ? a : i->imm;
    else if (is_long)
        i->late_reads = i->flags & ACCUMULATES ? d | a : 0, i->writes |= a;
    else
        i->late_reads = a;
    i->reads = operands | i->late_reads;
    i->late_reads &= ~operands;
    if (i->operation >= FLOAT_LOAD)
        list_float_registers(i);
    if (i->unit >= UNIT_LOAD && i->unit <= UNIT_STORE_MANY)
        i->addresses = operands & ~core_set(PC);
}

static bool is_32_bits(uint32_t first_halfword) {
    return first_halfword >= 0xE800;
}

/* The encoding of a 16-bit instruction is its one halfword. */
static instruction decode(uint32_t encoding, uint32_t available) {
    instruction i = encoding >> 16 ? decode_32(encoding) : decode_16(encoding);
    if (i.needs & ~available)
        i = bare(UNDEFINED);
    i.encoding = encoding;
    i.bytes = encoding >> 16 ? 4 : 2;
    i.unit = unit_of(&i);
    list_registers(&i);
    return i;
}

#endif
