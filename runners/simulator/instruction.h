/* A decoded instruction: what it does, and what the pipeline must know to time it. */
#ifndef INSTRUCTION_H
#define INSTRUCTION_H

#include <stdbool.h>
#include <stdint.h>

/* After the core's own registers come some that make special forms ordinary ones. */
enum { SP = 13, LR, PC, ZERO, DISCARD, ALIGNED_PC, IMMEDIATE, REGISTERS };
enum { LSL, LSR, ASR, ROR, RRX };
enum { ALWAYS = 14 };

/* clang-format off */
enum operation {
    UNDEFINED, NOP, IT, WAIT, SVC, CPS, MRS, MSR, CBZ,
    AND, BIC, ORR, ORN, EOR, ADD, ADC, SBC, SUB, RSB, SHIFT, MOVT,
    EXTEND, EXTRACT, INSERT, SATURATE, SATURATE_HALVES, PACK, PARALLEL, SATURATING, SELECT,
    REVERSE, CLZ,
    MLA, MLS, MULTIPLY_HALVES, MULTIPLY_DUAL, MULTIPLY_WORD_BY_HALF, MULTIPLY_HIGH, USADA8,
    LONG_MULTIPLY, LONG_MULTIPLY_HALVES, LONG_MULTIPLY_DUAL, UMAAL, DIVIDE,
    LOAD, STORE, LOAD_PAIR, STORE_PAIR, LOAD_MANY, STORE_MANY, TABLE_BRANCH,
    /* The floating-point unit's come last. */
    FLOAT_LOAD, FLOAT_STORE, FLOAT_TO_CORE, CORE_TO_FLOAT, READ_FPSCR, WRITE_FPSCR,
    FLOAT_MOVE, FLOAT_ADD, FLOAT_MULTIPLY, FLOAT_MLA, FLOAT_FMA, FLOAT_DIVIDE, FLOAT_ROOT,
    FLOAT_COMPARE, FLOAT_SELECT, FLOAT_EXTREME, FLOAT_ROUND, FLOAT_RESIZE, FLOAT_FROM_HALF,
    FLOAT_TO_HALF, FLOAT_FROM_INTEGER, FLOAT_TO_INTEGER,
};
/* clang-format on */

/* The part of the core that does the work. */
enum unit {
    UNIT_ALU,
    UNIT_SHIFTED_ALU,
    UNIT_BITS,
    UNIT_SIMD,
    UNIT_MULTIPLY,
    UNIT_DIVIDE,
    UNIT_LOAD,
    UNIT_STORE,
    UNIT_LOAD_MANY,
    UNIT_STORE_MANY,
    UNIT_FLOAT,
    UNIT_FLOAT_MAC,
    UNIT_FLOAT_DIVIDE,
    UNIT_SYSTEM
};

/* The parts of the instruction set that a core may lack. */
enum { HAS_THUMB2 = 1, HAS_DSP = 2, HAS_SINGLE = 4, HAS_DOUBLE = 8, HAS_FPV5 = 16 };

enum {
    SETS_FLAGS = 1,
    SETS_FLAGS_OUTSIDE_IT = 2,
    /* A rotated constant sets the carry flag. */
    ROTATED = 4,
    SIGNED = 8,
    LINKS = 16,
    POST_INDEX = 32,
    WRITES_BACK = 64,
    /* Which halves are multiplied, or whether those of the second operand are exchanged. */
    TOP_N = 128,
    TOP_M = 256,
    NEGATES = 512,
    NEGATES_SUM = 1024,
    ROUNDS = 2048,
    ACCUMULATES = 4096,
    DOUBLE = 8192,
    ABSOLUTE = 16384
};

typedef struct {
    uint32_t encoding, imm;
    /* Sets of registers. The floating-point ones are the upper 32 bits. */
    uint64_t reads, writes;
    /* Those of `reads` that form an address, and those that are only summed or stored. */
    uint64_t addresses, late_reads;
    uint16_t flags;
    uint8_t operation, unit, needs, bytes, condition;
    uint8_t d, n, m, a, shift_kind, shift;
    /* The bytes of an access, the bits of a field, or which variant of the operation this is. */
    uint8_t width;
} instruction;

static inline uint32_t bits(uint32_t word, int high, int low) {
    return word >> low & (UINT32_MAX >> (31 - high + low));
}

static inline uint32_t bit(uint32_t word, int at) {
    return word >> at & 1;
}

static inline int32_t sign_extend(uint32_t word, int width) {
    return (int32_t)(word << (32 - width)) >> (32 - width);
}

static inline uint32_t rotate(uint32_t word, uint32_t by) {
    return word >> (by & 31) | word << (-by & 31);
}

/* An instruction with a destination and two operands. */
static inline instruction make(int operation, uint32_t d, uint32_t n, uint32_t m, uint32_t flags) {
    return (instruction){.operation = operation,
                         .d = d,
                         .n = n,
                         .m = m,
                         .a = ZERO,
                         .flags = flags,
                         .condition = ALWAYS};
}

static inline instruction with_constant(int operation, uint32_t d, uint32_t n, uint32_t imm,
                                        uint32_t flags) {
    instruction i = make(operation, d, n, IMMEDIATE, flags);
    i.imm = imm;
    return i;
}

static inline instruction bare(int operation) {
    return make(operation, DISCARD, ZERO, ZERO, 0);
}

static inline instruction with_width(instruction i, uint32_t width) {
    i.width = width;
    return i;
}

static inline instruction needing(instruction i, int parts) {
    i.needs |= parts;
    return i;
}

/* A shift as it is encoded, where 0 stands for 32 or for a rotation through the carry. */
static inline instruction with_shift(instruction i, uint32_t kind, uint32_t amount) {
    i.shift_kind = kind == ROR && !amount ? RRX : kind;
    i.shift = amount || kind == LSL ? amount : kind == ROR ? 1 : 32;
    return i;
}

static inline instruction branch(int32_t offset, uint32_t condition, uint32_t flags) {
    instruction i = with_constant(ADD, PC, PC, offset, flags);
    i.condition = condition;
    return i;
}

#endif
