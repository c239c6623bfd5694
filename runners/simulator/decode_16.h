/* Thumb's 16-bit instructions, by section A5.2 of the Armv7-M Architecture Reference Manual. */
#ifndef DECODE_16_H
#define DECODE_16_H

#include "instruction.h"

static instruction decode_hint(uint32_t hint) {
    return bare(hint == 2 || hint == 3 ? WAIT : NOP);
}

static instruction decode_low_registers(uint32_t h) {
    static const uint8_t operations[16] = {AND, EOR, SHIFT, SHIFT, SHIFT, ADC, SBC, SHIFT,
                                           AND, RSB, SUB,   ADD,   ORR,   MLA, BIC, ORN};
    const uint32_t code = bits(h, 9, 6), m = bits(h, 5, 3), d = bits(h, 2, 0);
    instruction i = make(operations[code], d, d, m, SETS_FLAGS_OUTSIDE_IT);
    if (code == 8 || code == 10 || code == 11)
        return make(i.operation, DISCARD, d, m, SETS_FLAGS);
    if (i.operation == RSB)
        return with_constant(RSB, d, m, 0, i.flags);
    if (i.operation == ORN)
        i.n = ZERO;
    if (i.operation == SHIFT)
        i.shift_kind = code == 7 ? ROR : code - 2;
    return i;
}

static instruction decode_high_registers(uint32_t h) {
    const uint32_t m = bits(h, 6, 3), d = bit(h, 7) << 3 | bits(h, 2, 0);
    switch (bits(h, 9, 8)) {
    case 0:
        return make(ADD, d, d, m, 0);
    case 1:
        return make(SUB, DISCARD, d, m, SETS_FLAGS);
    case 2:
        return make(ORR, d, ZERO, m, 0);
    default: /* the low bits are set in TrustZone's branches */
        return h & 7 ? bare(UNDEFINED) : make(ORR, PC, ZERO, m, bit(h, 7) ? LINKS : 0);
    }
}

static instruction decode_miscellaneous(uint32_t h) {
    const uint32_t m = bits(h, 5, 3), d = bits(h, 2, 0), list = bits(h, 7, 0);
    switch (bits(h, 11, 8)) {
    case 0:
        return with_constant(bit(h, 7) ? SUB : ADD, SP, SP, bits(h, 6, 0) * 4, 0);
    case 1:
    case 3:
    case 9:
    case 11: {
        const uint32_t offset = bit(h, 9) << 6 | bits(h, 7, 3) << 1;
        return needing(with_constant(CBZ, DISCARD, d, offset, bit(h, 11) * NEGATES), HAS_THUMB2);
    }
    case 2:
        return with_width(make(EXTEND, d, ZERO, m, bit(h, 7) ? 0 : SIGNED), bit(h, 6) ? 8 : 16);
    case 4:
    case 5:
        return with_constant(STORE_MANY, DISCARD, SP, list | bit(h, 8) << LR,
                             WRITES_BACK | NEGATES);
    case 6:
        return with_constant(CPS, DISCARD, ZERO, bits(h, 4, 0), 0);
    case 10:
        return bits(h, 7, 6) == 2 ? bare(UNDEFINED)
                                  : with_width(make(REVERSE, d, ZERO, m, 0), bits(h, 7, 6));
    case 12:
    case 13:
        return with_constant(LOAD_MANY, DISCARD, SP, list | bit(h, 8) << PC, WRITES_BACK);
    case 15:
        return h & 15 ? needing(with_constant(IT, DISCARD, ZERO, list, 0), HAS_THUMB2)
                      : decode_hint(bits(h, 7, 4));
    default:
        return bare(UNDEFINED);
    }
}

static instruction access_at(uint32_t is_load, uint32_t d, uint32_t n, uint32_t offset,
                             uint32_t bytes) {
    return with_width(with_constant(is_load ? LOAD : STORE, d, n, offset, 0), bytes);
}

static instruction decode_16(uint32_t h) {
    const uint32_t d = bits(h, 2, 0), n = bits(h, 5, 3), m = bits(h, 8, 6), high = bits(h, 10, 8);
    const uint32_t imm5 = bits(h, 10, 6), imm8 = bits(h, 7, 0), is_load = bit(h, 11);
    switch (h >> 11) {
    case 0:
    case 1:
    case 2:
        return with_shift(make(ORR, d, ZERO, n, SETS_FLAGS_OUTSIDE_IT), h >> 11, imm5);
    case 3:
        return bit(h, 10) ? with_constant(bit(h, 9) ? SUB : ADD, d, n, m, SETS_FLAGS_OUTSIDE_IT)
                          : make(bit(h, 9) ? SUB : ADD, d, n, m, SETS_FLAGS_OUTSIDE_IT);
    case 4:
        return with_constant(ORR, high, ZERO, imm8, SETS_FLAGS_OUTSIDE_IT);
    case 5:
        return with_constant(SUB, DISCARD, high, imm8, SETS_FLAGS);
    case 6:
    case 7:
        return with_constant(bit(h, 11) ? SUB : ADD, high, high, imm8, SETS_FLAGS_OUTSIDE_IT);
    case 8:
        return bit(h, 10) ? decode_high_registers(h) : decode_low_registers(h);
    case 9:
        return access_at(true, high, ALIGNED_PC, imm8 * 4, 4);
    case 10:
    case 11: {
        static const uint8_t bytes[8] = {4, 2, 1, 1, 4, 2, 1, 2};
        const uint32_t code = bits(h, 11, 9), flags = code % 4 == 3 ? SIGNED : 0;
        return with_width(make(code < 3 ? STORE : LOAD, d, n, m, flags), bytes[code]);
    }
    case 12:
    case 13:
        return access_at(is_load, d, n, imm5 * 4, 4);
    case 14:
    case 15:
        return access_at(is_load, d, n, imm5, 1);
    case 16:
    case 17:
        return access_at(is_load, d, n, imm5 * 2, 2);
    case 18:
    case 19:
        return access_at(is_load, high, SP, imm8 * 4, 4);
    case 20:
    case 21:
        return with_constant(ADD, high, bit(h, 11) ? SP : ALIGNED_PC, imm8 * 4, 0);
    case 22:
    case 23:
        return decode_miscellaneous(h);
    case 24:
        return with_constant(STORE_MANY, DISCARD, high, imm8, WRITES_BACK);
    case 25:
        return with_constant(LOAD_MANY, DISCARD, high, imm8, bit(imm8, high) ? 0 : WRITES_BACK);
    case 26:
    case 27:
        if (bits(h, 11, 8) >= ALWAYS)
            return bare(bit(h, 8) ? SVC : UNDEFINED);
        return branch(sign_extend(imm8 << 1, 9), bits(h, 11, 8), 0);
    default:
        return branch(sign_extend(h << 1, 12), ALWAYS, 0);
    }
}

#endif
