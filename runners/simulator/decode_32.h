/* Thumb's 32-bit instructions, by section A5.3 of the Armv7-M Architecture Reference Manual. The
 * first halfword is the upper half of `w`. */
#ifndef DECODE_32_H
#define DECODE_32_H

#include "decode_16.h"
#include "decode_float.h"

#define FIELD_N(w) bits(w, 19, 16)
#define FIELD_T(w) bits(w, 15, 12)
#define FIELD_D(w) bits(w, 11, 8)
#define FIELD_M(w) bits(w, 3, 0)

static uint32_t or_zero(uint32_t number) {
    return number == PC ? ZERO : number;
}

static uint32_t shift_amount(uint32_t w) {
    return bits(w, 14, 12) << 2 | bits(w, 7, 6);
}

static uint32_t imm12(uint32_t w) {
    return bit(w, 26) << 11 | bits(w, 14, 12) << 8 | bits(w, 7, 0);
}

static instruction decode_arithmetic(uint32_t w, uint32_t m) {
    static const uint8_t operations[16] = {[0] = AND, BIC,        ORR, ORN,        EOR,
                                           [8] = ADD, [10] = ADC, SBC, [13] = SUB, RSB};
    const uint32_t d = FIELD_D(w) == PC ? DISCARD : FIELD_D(w);
    return make(operations[bits(w, 24, 21)], d, or_zero(FIELD_N(w)), m, bit(w, 20) * SETS_FLAGS);
}

static instruction decode_shifted_register(uint32_t w) {
    instruction i = decode_arithmetic(w, FIELD_M(w));
    if (bits(w, 24, 21) == 6)
        i = needing(make(PACK, i.d, i.n, i.m, 0), HAS_DSP);
    /* Armv8.1-M keeps its long shifts and selections here. */
    if (i.m == SP || i.m == PC || bit(w, 15))
        return bare(UNDEFINED);
    return with_shift(i, bits(w, 5, 4), shift_amount(w));
}

static instruction decode_modified_constant(uint32_t w) {
    static const uint32_t patterns[4] = {1, 0x00010001, 0x01000100, 0x01010101};
    const uint32_t code = imm12(w);
    instruction i = decode_arithmetic(w, IMMEDIATE);
    i.imm =
        code >> 10 ? rotate(0x80 | (code & 127), code >> 7) : (code & 255) * patterns[code >> 8];
    i.flags |= code >> 10 ? ROTATED : 0;
    return i;
}

static instruction decode_plain_constant(uint32_t w) {
    const uint32_t n = FIELD_N(w), d = FIELD_D(w), low = shift_amount(w), last = bits(w, 4, 0);
    const uint32_t code = bits(w, 24, 20), sign = bit(w, 23) ? 0 : SIGNED;
    instruction i;
    switch (code) {
    case 0:
    case 10:
        return with_constant(code ? SUB : ADD, d, n == PC ? ALIGNED_PC : n, imm12(w), 0);
    case 4:
        return with_constant(ORR, d, ZERO, n << 12 | imm12(w), 0);
    case 12:
        return with_constant(MOVT, d, d, n << 12 | imm12(w), 0);
    case 16:
    case 18:
    case 24:
    case 26:
        i = with_width(make(SATURATE, d, ZERO, n, sign), last + !!sign);
        if (!bit(w, 21) || low)
            return with_shift(i, bit(w, 21) ? ASR : LSL, low);
        i.operation = SATURATE_HALVES;
        return needing(i, HAS_DSP);
    case 20:
    case 28:
        return with_shift(with_width(make(EXTRACT, d, ZERO, n, sign), last + 1), LSL, low);
    case 22:
        i = with_width(make(last < low ? UNDEFINED : INSERT, d, d, or_zero(n), 0), last - low + 1);
        return with_shift(i, LSL, low);
    default:
        return bare(UNDEFINED);
    }
}

static instruction decode_control(uint32_t w) {
    const uint32_t s = bit(w, 26), j1 = bit(w, 13), j2 = bit(w, 11), low = bits(w, 10, 0) << 1;
    if (bit(w, 12)) {
        const uint32_t top = s << 24 | (j1 == s) << 23 | (j2 == s) << 22 | bits(w, 25, 16) << 12;
        const instruction i = branch(sign_extend(top | low, 25), ALWAYS, bit(w, 14) * LINKS);
        return needing(i, bit(w, 14) ? 0 : HAS_THUMB2);
    }
    if (bit(w, 14))
        return bare(UNDEFINED);
    if (bits(w, 25, 22) < ALWAYS) {
        const uint32_t top = s << 20 | j2 << 19 | j1 << 18 | bits(w, 21, 16) << 12;
        return needing(branch(sign_extend(top | low, 21), bits(w, 25, 22), 0), HAS_THUMB2);
    }
    switch (bits(w, 26, 20)) {
    case 0x38:
        return with_constant(MSR, DISCARD, FIELD_N(w), bits(w, 11, 0), 0);
    case 0x3A:
        return needing(decode_hint(bits(w, 7, 0)), HAS_THUMB2);
    case 0x3B: /* a barrier */
        return bare(NOP);
    case 0x3E:
        return with_constant(MRS, FIELD_D(w), ZERO, bits(w, 7, 0), 0);
    default:
        return bare(UNDEFINED);
    }
}

static instruction decode_many(uint32_t w) {
    const uint32_t mode = bits(w, 24, 23), flags = bit(w, 21) * WRITES_BACK | (mode == 2) * NEGATES;
    if (mode != 1 && mode != 2)
        return bare(UNDEFINED);
    return with_constant(bit(w, 20) ? LOAD_MANY : STORE_MANY, DISCARD, FIELD_N(w), w & 0xFFFF,
                         flags);
}

/* With one core, an exclusive store always succeeds. It puts its 0 into register `a`. */
static instruction decode_pair_or_exclusive(uint32_t w) {
    const uint32_t n = FIELD_N(w), t = FIELD_T(w), is_load = bit(w, 20), offset = (w & 255) * 4;
    instruction i;
    if (bit(w, 24) || bit(w, 21)) {
        const uint32_t flags = bit(w, 21) * WRITES_BACK | (bit(w, 24) ? 0 : POST_INDEX);
        i = with_constant(is_load ? LOAD_PAIR : STORE_PAIR, t, n == PC ? ALIGNED_PC : n,
                          bit(w, 23) ? offset : -offset, flags);
        i.a = FIELD_D(w);
        return t == PC || i.a == PC ? bare(UNDEFINED) : i;
    }
    if (bit(w, 23) && is_load && bits(w, 7, 5) == 0) {
        i = with_width(make(TABLE_BRANCH, PC, n, FIELD_M(w), 0), 1 + bit(w, 4));
        return with_shift(i, LSL, bit(w, 4));
    }
    i = access_at(is_load, t, n, bit(w, 23) ? 0 : offset, bit(w, 23) ? 1 << bits(w, 5, 4) : 4);
    i.a = or_zero(is_load ? PC : bit(w, 23) ? FIELD_M(w) : FIELD_D(w));
    return t == PC || i.width > 4 ? bare(UNDEFINED) : i;
}

static instruction decode_single_access(uint32_t w) {
    const uint32_t n = FIELD_N(w), t = FIELD_T(w), size = bits(w, 22, 21);
    instruction i = access_at(bit(w, 20), t, n, bits(w, 11, 0), 1 << size);
    i.flags = bit(w, 24) * SIGNED;
    if (size == 3 || (!bit(w, 20) && (bit(w, 24) || t == PC)))
        return bare(UNDEFINED);
    if (t == PC && size != 2) /* a hint to preload */
        return bare(NOP);
    if (n == PC) {
        i.n = ALIGNED_PC;
        i.imm = bit(w, 23) ? i.imm : -i.imm;
    } else if (!bit(w, 23) && bit(w, 11)) {
        i.imm = bit(w, 9) ? w & 255 : -(w & 255);
        i.flags |= bit(w, 8) * WRITES_BACK | (bit(w, 10) ? 0 : POST_INDEX);
    } else if (!bit(w, 23)) {
        i.m = FIELD_M(w);
        i.shift = bits(w, 5, 4);
    }
    return i;
}

static instruction decode_registers(uint32_t w) {
    const uint32_t n = FIELD_N(w), d = FIELD_D(w), m = FIELD_M(w), code = bits(w, 22, 20);
    instruction i = make(SHIFT, d, n, m, bit(w, 20) * SETS_FLAGS);
    if (!bit(w, 23) && !bit(w, 7)) {
        i.shift_kind = bits(w, 22, 21);
        return i;
    }
    if (!bit(w, 23)) { /* a width of 2 stands for two bytes, each to 16 bits */
        static const uint8_t widths[4] = {16, 2, 8};
        i = with_width(make(EXTEND, d, or_zero(n), m, code & 1 ? 0 : SIGNED), widths[code / 2]);
        i.shift = bits(w, 5, 4) * 8;
        return i.width ? needing(i, n != PC || i.width == 2 ? HAS_DSP : 0) : bare(UNDEFINED);
    }
    if (!bit(w, 7)) {
        i = with_width(make(PARALLEL, d, n, m, bit(w, 6) ? 0 : SIGNED), code);
        i.imm = bits(w, 5, 4);
        return needing(i, HAS_DSP);
    }
    switch (code) {
    case 0:
        return needing(with_width(make(SATURATING, d, n, m, 0), bits(w, 5, 4)), HAS_DSP);
    case 1:
        return with_width(make(REVERSE, d, ZERO, m, 0), bits(w, 5, 4));
    case 2:
        return needing(make(SELECT, d, n, m, 0), HAS_DSP);
    default:
        return make(code == 3 ? CLZ : UNDEFINED, d, ZERO, m, 0);
    }
}

static instruction decode_multiply(uint32_t w) {
    static const uint8_t operations[8] = {
        MLA,           MULTIPLY_HALVES, MULTIPLY_DUAL, MULTIPLY_WORD_BY_HALF,
        MULTIPLY_DUAL, MULTIPLY_HIGH,   MULTIPLY_HIGH, USADA8};
    const uint32_t code = bits(w, 22, 20);
    const uint32_t flags = bit(w, 5) * TOP_N |
                           bit(w, 4) * (code == 5 || code == 6 ? ROUNDS : TOP_M) |
                           (code == 4 || code == 6) * NEGATES;
    instruction i = make(!code && bit(w, 4) ? MLS : operations[code], FIELD_D(w), FIELD_N(w),
                         FIELD_M(w), flags);
    i.a = or_zero(FIELD_T(w));
    return needing(i, code ? HAS_DSP : 0);
}

/* The result's lower half is in `a`, and its upper half in `d`. */
static instruction decode_long_multiply(uint32_t w) {
    const uint32_t code = bits(w, 22, 20), variant = bits(w, 7, 4);
    instruction i = make(LONG_MULTIPLY, FIELD_D(w), FIELD_N(w), FIELD_M(w),
                         (code & 2 ? 0 : SIGNED) | (code & 4 ? ACCUMULATES : 0));
    if (variant == 15 && (code == 1 || code == 3)) {
        i.operation = DIVIDE;
        return i;
    }
    i.a = FIELD_T(w);
    if (!variant && !(code & 1))
        return i;
    i.flags |= bit(w, 5) * TOP_N | bit(w, 4) * TOP_M | (code == 5) * NEGATES;
    i.operation = code == 4 && variant >> 2 == 2        ? LONG_MULTIPLY_HALVES
                  : code >> 1 == 2 && variant >> 1 == 6 ? LONG_MULTIPLY_DUAL
                  : code == 6 && variant == 6           ? UMAAL
                                                        : UNDEFINED;
    return needing(i, HAS_DSP);
}

static instruction decode_thumb2(uint32_t w) {
    if (bits(w, 27, 26) == 3)
        return decode_float(w);
    if (bits(w, 28, 27) == 1)
        return bit(w, 25)   ? decode_shifted_register(w)
               : bit(w, 22) ? decode_pair_or_exclusive(w)
                            : decode_many(w);
    if (bits(w, 28, 27) == 2)
        return bit(w, 25) ? decode_plain_constant(w) : decode_modified_constant(w);
    if (!bit(w, 25))
        return decode_single_access(w);
    if (!bit(w, 24))
        return decode_registers(w);
    return bit(w, 23) ? decode_long_multiply(w) : decode_multiply(w);
}

static instruction decode_32(uint32_t w) {
    const bool is_control = bits(w, 28, 27) == 2 && bit(w, 15);
    return is_control ? decode_control(w) : needing(decode_thumb2(w), HAS_THUMB2);
}

#endif
