/* The floating-point instructions, by chapter A6 of the Armv7-M Architecture Reference Manual.
 * A floating-point register is numbered by its first word. */
#ifndef DECODE_FLOAT_H
#define DECODE_FLOAT_H

#include "instruction.h"

enum { TO_NEAREST_AWAY, TO_NEAREST_EVEN, UPWARD, DOWNWARD, TOWARD_ZERO };

static uint32_t float_register(uint32_t w, int low, int extra, bool is_double) {
    return bits(w, low + 3, low) << 1 | (is_double ? 0 : bit(w, extra));
}

/* `width` words from register `d` on, at `n` plus `imm`. */
static instruction decode_float_access(uint32_t w, uint32_t d, bool is_double) {
    const uint32_t n = bits(w, 19, 16), words = w & 255, is_single = bit(w, 24) && !bit(w, 21);
    const uint32_t flags = bit(w, 21) * WRITES_BACK | (bit(w, 24) ? 0 : POST_INDEX);
    const instruction i =
        with_constant(bit(w, 20) ? FLOAT_LOAD : FLOAT_STORE, d, n == PC ? ALIGNED_PC : n,
                      bit(w, 23) ? 4 * words : -4 * words, flags);
    const uint32_t count = is_single ? 1 + is_double : words;
    return d + count > 32 ? bare(UNDEFINED) : with_width(i, count);
}

/* `width` words, between the core's registers `n` and `a` and those from `d` on. */
static instruction float_transfer(uint32_t w, uint32_t d, uint32_t second) {
    instruction i = make(bit(w, 20) ? FLOAT_TO_CORE : CORE_TO_FLOAT, d, bits(w, 15, 12), ZERO, 0);
    i.a = second;
    return with_width(i, second == ZERO ? 1 : 2);
}

static instruction float_to_integer(instruction i, uint32_t w, uint32_t rounding) {
    i.operation = FLOAT_TO_INTEGER;
    i.d = float_register(w, 12, 22, false);
    i.shift_kind = rounding;
    return with_width(i, 32);
}

static instruction decode_float_unary(uint32_t w, instruction i) {
    const uint32_t code = bits(w, 19, 16), is_double = bit(w, 8), top = bit(w, 7);
    i.n = ZERO;
    switch (code) {
    case 0:
    case 1:
        i.operation = code && top ? FLOAT_ROOT : FLOAT_MOVE;
        i.flags |= code ? NEGATES : top * ABSOLUTE;
        return i;
    case 2:
    case 3:
        i.operation = code == 2 ? FLOAT_FROM_HALF : FLOAT_TO_HALF;
        i.shift = 16 * top;
        return is_double ? bare(UNDEFINED) : i;
    case 4:
    case 5:
        return make(FLOAT_COMPARE, DISCARD, i.d, code == 4 ? i.m : IMMEDIATE, i.flags);
    case 6:
    case 7:
        if (code == 7 && top) {
            i.operation = FLOAT_RESIZE;
            i.d = float_register(w, 12, 22, !is_double);
            return needing(i, HAS_DOUBLE);
        }
        i.operation = FLOAT_ROUND;
        i.shift_kind = top ? TOWARD_ZERO : TO_NEAREST_EVEN;
        return needing(i, HAS_FPV5);
    case 8:
        return with_width(make(FLOAT_FROM_INTEGER, i.d, ZERO, float_register(w, 0, 5, false),
                               i.flags | top * SIGNED),
                          32);
    case 12:
    case 13:
        i.flags |= bit(w, 16) * SIGNED;
        return float_to_integer(i, w, top ? TOWARD_ZERO : TO_NEAREST_EVEN);
    case 10:
    case 11:
    case 14:
    case 15: /* fixed point, with `shift` bits of fraction */
        i = make(bit(w, 18) ? FLOAT_TO_INTEGER : FLOAT_FROM_INTEGER, i.d, ZERO, i.d,
                 i.flags | (bit(w, 16) ? 0 : SIGNED));
        i.width = top ? 32 : 16;
        i.shift = i.width - (bits(w, 3, 0) << 1 | bit(w, 5));
        i.shift_kind = TOWARD_ZERO;
        return i;
    default:
        return bare(UNDEFINED);
    }
}

/* What FPv5 adds: selections, extremes, and rounding in a named direction. */
static instruction decode_fpv5(uint32_t w, instruction i) {
    static const uint8_t conditions[4] = {0, 6, 10, 12};
    if (!bit(w, 23)) {
        i.operation = FLOAT_SELECT;
        return with_width(i, conditions[bits(w, 21, 20)]);
    }
    if (bits(w, 21, 20) == 0) {
        i.operation = FLOAT_EXTREME;
        i.flags |= bit(w, 6) * NEGATES;
        return i;
    }
    i.n = ZERO;
    i.flags |= bit(w, 7) * SIGNED;
    if (bits(w, 21, 18) == 15)
        return float_to_integer(i, w, bits(w, 17, 16));
    i.operation = bits(w, 21, 18) == 14 ? FLOAT_ROUND : UNDEFINED;
    i.shift_kind = bits(w, 17, 16);
    return i;
}

static instruction decode_float_arithmetic(uint32_t w, uint32_t d, bool is_double) {
    static const uint8_t operations[7] = {FLOAT_MLA,    FLOAT_MLA, FLOAT_MULTIPLY, FLOAT_ADD,
                                          FLOAT_DIVIDE, FLOAT_FMA, FLOAT_FMA};
    const uint32_t code = bit(w, 23) << 2 | bits(w, 21, 20);
    instruction i = make(UNDEFINED, d, float_register(w, 16, 7, is_double),
                         float_register(w, 0, 5, is_double), is_double * DOUBLE);
    if (bit(w, 28))
        return needing(decode_fpv5(w, i), HAS_FPV5);
    if (code == 7 && !bit(w, 6))
        return with_constant(FLOAT_MOVE, d, ZERO, bits(w, 19, 16) << 4 | (w & 15),
                             i.flags | ROTATED);
    if (code == 7)
        return decode_float_unary(w, i);
    i.operation = operations[code];
    i.flags |= bit(w, 6) * NEGATES | (code == 1 || code == 5) * NEGATES_SUM;
    return i;
}

static instruction decode_coprocessor_10(uint32_t w) {
    const bool is_double = bit(w, 8);
    const uint32_t d = float_register(w, 12, 22, is_double), t = bits(w, 15, 12);
    if (bits(w, 25, 24) == 2 && !bit(w, 4))
        return needing(decode_float_arithmetic(w, d, is_double), is_double * HAS_DOUBLE);
    if (bit(w, 28) || bits(w, 25, 24) == 3 || bits(w, 25, 23) + bit(w, 22) == 0)
        return bare(UNDEFINED);
    if (bits(w, 25, 21) == 2)
        return float_transfer(w, float_register(w, 0, 5, is_double), bits(w, 19, 16));
    if (!bit(w, 25))
        return decode_float_access(w, d, is_double);
    if (bits(w, 23, 21) == 7)
        return bit(w, 20) ? make(READ_FPSCR, t == PC ? DISCARD : t, ZERO, ZERO, 0)
                          : make(WRITE_FPSCR, DISCARD, t, ZERO, 0);
    return float_transfer(w, float_register(w, 16, 7, is_double) + (is_double && bit(w, 21)), ZERO);
}

static instruction decode_float(uint32_t w) {
    return bits(w, 11, 9) == 5 ? needing(decode_coprocessor_10(w), HAS_SINGLE) : bare(UNDEFINED);
}

#endif
