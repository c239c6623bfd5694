/* The floating-point unit, in its reset state: rounding to nearest, and subnormal numbers kept.
 * A sum, product, quotient or root of floats is the same if it is first rounded to a double. */
#ifndef EXECUTE_FLOAT_H
#define EXECUTE_FLOAT_H

#include <math.h>

#include "decode_float.h"
#include "exceptions.h"
#include "execute_dsp.h"

static inline bool holds(const machine *m, uint32_t condition) {
    bool result = true;
    switch (condition >> 1) {
    case 0:
        result = m->z;
        break;
    case 1:
        result = m->c;
        break;
    case 2:
        result = m->n;
        break;
    case 3:
        result = m->v;
        break;
    case 4:
        result = m->c && !m->z;
        break;
    case 5:
        result = m->n == m->v;
        break;
    case 6:
        result = m->n == m->v && !m->z;
        break;
    }
    return result != (condition & 1);
}

static inline double get_float(const machine *m, uint32_t number, bool is_double) {
    union {
        uint32_t words[2];
        float single;
        double twice;
    } value = {{m->s[number & 31], m->s[(number + 1) & 31]}};
    return is_double ? value.twice : value.single;
}

static inline void set_float(machine *m, uint32_t number, bool is_double, double value) {
    value = isnan(value) ? fabs(NAN) : value; /* Arm's is positive, and x86's negative */
    const float single = (float)value;
    if (is_double)
        memcpy(&m->s[number & 30], &value, sizeof value);
    else
        memcpy(&m->s[number], &single, sizeof single);
}

static double round_float(double value, uint32_t rounding) {
    static double (*const functions[])(double) = {round, rint, ceil, floor, trunc};
    return functions[rounding](value);
}

static void move_float(machine *m, const instruction *i) {
    const uint32_t top = i->flags & DOUBLE ? 1 : 0;
    if (i->flags & ROTATED) { /* a sign, three bits of exponent and four of fraction */
        const double size = ldexp(16 + (i->imm & 15), (int)(bits(i->imm, 6, 4) ^ 4) - 7);
        set_float(m, i->d, top, bit(i->imm, 7) ? -size : size);
        return;
    }
    const uint32_t high = m->s[i->m + top] & (i->flags & ABSOLUTE ? INT32_MAX : UINT32_MAX);
    m->s[i->d] = m->s[i->m];
    m->s[i->d + top] = high ^ (i->flags & NEGATES ? 1u << 31 : 0);
}

static void convert_float(machine *m, const instruction *i, double value) {
    const bool is_double = i->flags & DOUBLE, is_signed = i->flags & SIGNED;
    const uint32_t word = m->s[i->m];
    union {
        uint16_t word;
        _Float16 value;
    } half_float = {(uint16_t)(i->operation == FLOAT_FROM_HALF ? word >> i->shift : 0)};
    if (i->operation == FLOAT_FROM_HALF) {
        set_float(m, i->d, false, half_float.value);
    } else if (i->operation == FLOAT_TO_HALF) {
        half_float.value = (_Float16)(float)value;
        m->s[i->d] = (m->s[i->d] & ~(0xFFFFu << i->shift)) | (uint32_t)half_float.word << i->shift;
    } else if (i->operation == FLOAT_FROM_INTEGER) {
        const double whole =
            is_signed ? (double)sign_extend(word, i->width) : bits(word, i->width - 1, 0);
        set_float(m, i->d, is_double, ldexp(whole, -i->shift));
    } else {
        const double whole = round_float(ldexp(value, i->shift), i->shift_kind);
        const int64_t limited = isnan(whole) ? 0 : (int64_t)fmax(fmin(whole, 0x1p40), -0x1p40);
        m->s[i->d] = (uint32_t)clamp(limited, i->width, is_signed);
    }
}

static inline void calculate(machine *m, const instruction *i) {
    const bool is_double = i->flags & DOUBLE, negates = i->flags & NEGATES;
    const double a = get_float(m, i->n, is_double), b = get_float(m, i->m, is_double);
    const double start = get_float(m, i->d, is_double) * (i->flags & NEGATES_SUM ? -1 : 1);
    const double factor = negates ? -a : a;
    double result;
    switch (i->operation) {
    case FLOAT_ADD:
        result = negates ? a - b : a + b;
        break;
    case FLOAT_MULTIPLY:
        result = factor * b;
        break;
    case FLOAT_MLA:
        result = start + (is_double ? factor * b : (float)(factor * b));
        break;
    case FLOAT_FMA:
        result = is_double ? fma(factor, b, start) : fmaf((float)factor, (float)b, (float)start);
        break;
    case FLOAT_DIVIDE:
        result = a / b;
        break;
    case FLOAT_ROOT:
        result = sqrt(b);
        break;
    case FLOAT_SELECT:
        result = holds(m, i->width) ? a : b;
        break;
    case FLOAT_EXTREME: /* -0 counts as less than +0 */
        result = a == b ? (!!signbit(a) == negates ? a : b) : negates ? fmin(a, b) : fmax(a, b);
        break;
    case FLOAT_ROUND:
        result = round_float(b, i->shift_kind);
        break;
    case FLOAT_RESIZE:
        set_float(m, i->d, !is_double, b);
        return;
    case FLOAT_COMPARE: {
        const double other = bit(i->encoding, 16) ? 0 : b;
        const uint32_t flags = a == other ? 6 : a < other ? 8 : a > other ? 2 : 3;
        m->fpscr = (m->fpscr & 0x0FFFFFFF) | flags << 28;
        return;
    }
    default:
        convert_float(m, i, b);
        return;
    }
    set_float(m, i->d, is_double, result);
}

static inline void execute_float(machine *m, const instruction *i) {
    m->uses_floats = true;
    switch (i->operation) {
    case FLOAT_LOAD:
    case FLOAT_STORE: {
        const uint32_t moved = m->r[i->n] + i->imm;
        uint32_t address = word_aligned(m, i->flags & POST_INDEX ? m->r[i->n] : moved);
        for (uint32_t *word = m->s + i->d; word < m->s + i->d + i->width; word++, address += 4)
            if (i->operation == FLOAT_LOAD)
                *word = load(m, address, 4);
            else
                store(m, address, 4, *word);
        m->r[i->flags & WRITES_BACK ? i->n : DISCARD] = moved;
        break;
    }
    case FLOAT_TO_CORE:
        for (int n = 0; n < i->width; n++)
            m->r[n ? i->a : i->n] = m->s[(i->d + n) & 31];
        break;
    case CORE_TO_FLOAT:
        for (int n = 0; n < i->width; n++)
            m->s[(i->d + n) & 31] = m->r[n ? i->a : i->n];
        break;
    case READ_FPSCR:
        if (i->d == DISCARD)
            set_conditions(m, m->fpscr);
        m->r[i->d] = m->fpscr;
        break;
    case WRITE_FPSCR:
        m->fpscr = m->r[i->n];
        break;
    case FLOAT_MOVE:
        move_float(m, i);
        break;
    default:
        calculate(m, i);
    }
}

#endif
