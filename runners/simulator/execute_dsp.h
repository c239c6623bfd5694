/* Multiplies, saturation, and arithmetic on the halves or the bytes of a register. */
#ifndef EXECUTE_DSP_H
#define EXECUTE_DSP_H

#include "machine.h"

static inline int32_t half(uint32_t word, uint32_t is_top) {
    return (int16_t)(is_top ? word >> 16 : word);
}

static inline int64_t clamp(int64_t value, uint32_t width, bool is_signed) {
    const int64_t high = (INT64_C(1) << (width - is_signed)) - 1, low = is_signed ? -high - 1 : 0;
    return value < low ? low : value > high ? high : value;
}

static inline uint32_t saturate(machine *m, int64_t value, uint32_t width, bool is_signed) {
    const int64_t result = clamp(value, width, is_signed);
    m->q |= result != value;
    return (uint32_t)result;
}

static inline uint32_t noting_overflow(machine *m, int64_t value) {
    m->q |= value != (int32_t)value;
    return (uint32_t)value;
}

static inline int64_t dual_product(const instruction *i, uint32_t a, uint32_t b) {
    const int64_t low = half(a, false) * half(b, i->flags & TOP_M);
    const int64_t high = half(a, true) * half(b, !(i->flags & TOP_M));
    return i->flags & NEGATES ? low - high : low + high;
}

/* SADD16 and its 35 relatives. `width` and `imm` are the encoding's two selectors. */
static uint32_t parallel(machine *m, const instruction *i, uint32_t a, uint32_t b) {
    enum { WRAPPING, SATURATED, HALVED };
    const uint32_t size = i->width & 3 ? 16 : 8, mask = (1u << size) - 1;
    const bool is_crossed = (i->width & 3) == 2, is_signed = i->flags & SIGNED;
    uint32_t result = 0, ge = 0;
    b = is_crossed ? rotate(b, 16) : b;
    for (uint32_t at = 0; at < 32; at += size) {
        const bool subtracts = bit(i->width, 2) != (is_crossed && !at);
        const int32_t x = is_signed ? sign_extend(a >> at, size) : (int32_t)(a >> at & mask);
        const int32_t y = is_signed ? sign_extend(b >> at, size) : (int32_t)(b >> at & mask);
        const int32_t sum = subtracts ? x - y : x + y;
        if (is_signed || subtracts ? sum >= 0 : sum > (int32_t)mask)
            ge |= (size == 8 ? 1 : 3) << at / 8;
        const int64_t lane =
            i->imm == SATURATED ? clamp(sum, size, is_signed) : sum >> (i->imm == HALVED);
        result |= ((uint32_t)lane & mask) << at;
    }
    m->ge = i->imm == WRAPPING ? ge : m->ge;
    return result;
}

static inline uint32_t extend(const instruction *i, uint32_t a, uint32_t b) {
    const bool is_signed = i->flags & SIGNED;
    b = rotate(b, i->shift);
    if (i->width != 2)
        return a + (is_signed ? (uint32_t)sign_extend(b, i->width) : bits(b, i->width - 1, 0));
    const uint32_t low = is_signed ? (uint32_t)(int8_t)b : b & 255;
    const uint32_t high = is_signed ? (uint32_t)(int8_t)(b >> 16) : b >> 16 & 255;
    return ((a + low) & 0xFFFF) | ((a >> 16) + high) << 16;
}

static uint32_t select_bytes(uint32_t ge, uint32_t a, uint32_t b) {
    const uint32_t mask = (ge * 0x00204081 & 0x01010101) * 255;
    return (a & mask) | (b & ~mask);
}

static uint32_t sum_of_differences(uint32_t a, uint32_t b, uint32_t sum) {
    for (int at = 0; at < 32; at += 8) {
        const uint32_t x = a >> at & 255, y = b >> at & 255;
        sum += x > y ? x - y : y - x;
    }
    return sum;
}

static inline void long_multiply(machine *m, const instruction *i, uint32_t a, uint32_t b) {
    uint64_t sum = i->flags & ACCUMULATES ? (uint64_t)m->r[i->d] << 32 | m->r[i->a] : 0;
    if (i->operation == UMAAL)
        sum = (uint64_t)a * b + m->r[i->d] + m->r[i->a];
    else if (i->operation == LONG_MULTIPLY_HALVES)
        sum += (uint64_t)(int64_t)(half(a, i->flags & TOP_N) * half(b, i->flags & TOP_M));
    else if (i->operation == LONG_MULTIPLY_DUAL)
        sum += (uint64_t)dual_product(i, a, b);
    else
        sum += i->flags & SIGNED ? (uint64_t)((int64_t)(int32_t)a * (int32_t)b) : (uint64_t)a * b;
    m->r[i->a] = (uint32_t)sum;
    m->r[i->d] = (uint32_t)(sum >> 32);
}

static inline uint32_t multiply_high(const instruction *i, uint32_t a, uint32_t b, uint32_t sum) {
    const uint64_t product = (uint64_t)((int64_t)(int32_t)a * (int32_t)b);
    const uint64_t start = (uint64_t)sum << 32 | (i->flags & ROUNDS ? 1u << 31 : 0);
    return (uint32_t)((i->flags & NEGATES ? start - product : start + product) >> 32);
}

#endif
