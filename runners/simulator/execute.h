/* What each instruction does. One that branches leaves its target in r[PC]. */
#ifndef EXECUTE_H
#define EXECUTE_H

#include "execute_float.h"

static inline uint32_t shifted(uint32_t value, uint32_t kind, uint32_t by, bool *carry) {
    if (!by)
        return value;
    const uint32_t limited = by < 40 ? by : 40;
    if (kind == LSL) {
        *carry = (uint64_t)value << limited >> 32 & 1;
        return (uint32_t)((uint64_t)value << limited);
    }
    if (kind == LSR || kind == ASR) {
        const int64_t wide = kind == ASR ? (int64_t)(int32_t)value : (int64_t)value;
        *carry = wide >> (limited - 1) & 1;
        return (uint32_t)(wide >> limited);
    }
    const uint32_t result = kind == ROR ? rotate(value, by) : value >> 1 | (uint32_t)*carry << 31;
    *carry = kind == ROR ? result >> 31 : value & 1;
    return result;
}

static inline uint32_t add_with_carry(uint32_t a, uint32_t b, bool carry_in, bool *carry,
                                      bool *overflow) {
    const uint64_t sum = (uint64_t)a + b + carry_in;
    *carry = sum >> 32;
    *overflow = (~(a ^ b) & (a ^ (uint32_t)sum)) >> 31;
    return (uint32_t)sum;
}

static uint32_t reverse(uint32_t word, uint32_t variant) {
    const uint32_t halves = (word & 0x00FF00FF) << 8 | (word >> 8 & 0x00FF00FF);
    if (variant == 2)
        return __builtin_bitreverse32(word);
    return variant == 0 ? rotate(halves, 16) : variant == 1 ? halves : (uint32_t)(int16_t)halves;
}

static inline uint32_t leading_zeros(uint32_t word) {
    return word ? (uint32_t)__builtin_clz(word) : 32;
}

static inline uint32_t address_of(machine *m, const instruction *i, uint32_t base,
                                  uint32_t offset) {
    const uint32_t moved = base + (offset << i->shift);
    m->r[i->flags & WRITES_BACK ? i->n : DISCARD] = moved;
    return i->flags & POST_INDEX ? base : moved;
}

static inline void move_many(machine *m, const instruction *i, uint32_t base) {
    const uint32_t bytes = 4 * (uint32_t)__builtin_popcount(i->imm);
    uint32_t address = word_aligned(m, i->flags & NEGATES ? base - bytes : base);
    for (uint32_t left = i->imm; left; left &= left - 1, address += 4)
        if (i->operation == LOAD_MANY)
            m->r[__builtin_ctz(left)] = load(m, address, 4);
        else
            store(m, address, 4, m->r[__builtin_ctz(left)]);
    if (i->flags & WRITES_BACK)
        m->r[i->n] = i->flags & NEGATES ? base - bytes : base + bytes;
}

/* A core that waits for input wakes at once, and sleeps again if there is none. */
static void sleep_until_interrupt(machine *m) {
    if (m->systick_wraps_at != UINT64_MAX && !m->systick_is_pending && !m->interrupts_on_input)
        m->counts.cycles = later(m->counts.cycles, m->systick_wraps_at);
}

/* Returns whether it has branched. */
static inline bool execute(machine *m, const instruction *i, bool sets_flags) {
    m->r[IMMEDIATE] = i->imm;
    if (i->operation >= FLOAT_LOAD) {
        execute_float(m, i);
        return false;
    }
    const uint32_t a = m->r[i->n], b = m->r[i->m], sum = m->r[i->a];
    const bool is_signed = i->flags & SIGNED;
    bool carry = i->flags & ROTATED ? b >> 31 : m->c, overflow = m->v;
    uint32_t result = 0;
#define OPERAND shifted(b, i->shift_kind, i->shift, &carry)
    /* clang-format off */
    switch (i->operation) {
    case NOP: break;
    case IT: m->it_state = (uint8_t)b; break;
    case WAIT: sleep_until_interrupt(m); break;
    case SVC: break; /* its exception follows */
    case CPS: m->primask = bit(b, 1) ? bit(b, 4) : m->primask; break;
    case MRS: result = read_special(m, b); break;
    case MSR: write_special(m, b, a); break;
    case CBZ: m->r[PC] += b; return !a != !!(i->flags & NEGATES);

    case AND: result = a & OPERAND; break;
    case BIC: result = a & ~OPERAND; break;
    case ORR: result = a | OPERAND; break;
    case ORN: result = a | ~OPERAND; break;
    case EOR: result = a ^ OPERAND; break;
    case ADD: result = add_with_carry(a, OPERAND, false, &carry, &overflow); break;
    case ADC: result = add_with_carry(a, OPERAND, m->c, &carry, &overflow); break;
    case SBC: result = add_with_carry(a, ~OPERAND, m->c, &carry, &overflow); break;
    case SUB: result = add_with_carry(a, ~OPERAND, true, &carry, &overflow); break;
    case RSB: result = add_with_carry(~a, OPERAND, true, &carry, &overflow); break;
    case SHIFT: result = shifted(a, i->shift_kind, b & 255, &carry); break;
    case MOVT: result = (a & 0xFFFF) | b << 16; break;

    case EXTEND: result = extend(i, a, b); break;
    case EXTRACT:
        result = is_signed ? (uint32_t)sign_extend(b >> i->shift, i->width)
                           : bits(b >> i->shift, i->width - 1, 0);
        break;
    case INSERT: result = a ^ bits(b ^ a >> i->shift, i->width - 1, 0) << i->shift; break;
    case SATURATE: result = saturate(m, (int32_t)OPERAND, i->width, is_signed); break;
    case SATURATE_HALVES:
        result = (saturate(m, half(b, false), i->width, is_signed) & 0xFFFF) |
                 saturate(m, half(b, true), i->width, is_signed) << 16;
        break;
    case PACK: result = select_bytes(i->shift_kind == LSL ? 3 : 12, a, OPERAND); break;
    case PARALLEL: result = parallel(m, i, a, b); break;
    case SATURATING: {
        const int64_t other = (int32_t)(i->width & 1 ? saturate(m, 2 * (int64_t)(int32_t)a, 32, true) : a);
        result = saturate(m, (int32_t)b + (i->width & 2 ? -other : other), 32, true);
        break;
    }
    case SELECT: result = select_bytes(m->ge, a, b); break;
    case REVERSE: result = reverse(b, i->width); break;
    case CLZ: result = leading_zeros(b); break;

    case MLA: result = sum + a * b; break;
    case MLS: result = sum - a * b; break;
    case MULTIPLY_HALVES:
        result = noting_overflow(m, (int64_t)(int32_t)sum +
                                    half(a, i->flags & TOP_N) * half(b, i->flags & TOP_M));
        break;
    case MULTIPLY_DUAL: result = noting_overflow(m, (int32_t)sum + dual_product(i, a, b)); break;
    case MULTIPLY_WORD_BY_HALF:
        result = noting_overflow(m, (int32_t)sum +
                                    ((int64_t)(int32_t)a * half(b, i->flags & TOP_M) >> 16));
        break;
    case MULTIPLY_HIGH: result = multiply_high(i, a, b, sum); break;
    case USADA8: result = sum_of_differences(a, b, sum); break;
    case LONG_MULTIPLY: case LONG_MULTIPLY_HALVES: case LONG_MULTIPLY_DUAL: case UMAAL:
        long_multiply(m, i, a, b);
        return false;
    case DIVIDE:
        result = !b ? 0 : is_signed ? (uint32_t)((int64_t)(int32_t)a / (int32_t)b) : a / b;
        break;

    case LOAD:
        result = load(m, address_of(m, i, a, b), i->width);
        result = is_signed ? (uint32_t)sign_extend(result, 8 * i->width) : result;
        break;
    case STORE:
        result = m->r[i->d];
        store(m, address_of(m, i, a, b), i->width, result);
        m->r[i->a] = 0;
        return false;
    case LOAD_PAIR: case STORE_PAIR: {
        const uint32_t first = m->r[i->d], address = word_aligned(m, address_of(m, i, a, b));
        if (i->operation == STORE_PAIR) {
            store(m, address, 4, first), store(m, address + 4, 4, sum);
            return false;
        }
        result = load(m, address, 4), m->r[i->a] = load(m, address + 4, 4);
        break;
    }
    case LOAD_MANY: case STORE_MANY: move_many(m, i, a); break;
    case TABLE_BRANCH: result = m->r[PC] + 2 * load(m, a + (b << i->shift), i->width); break;
    default: fault(m, BAD_INSTRUCTION, 0);
    }
    /* clang-format on */
#undef OPERAND
    m->r[i->d] = result;
    if (i->flags & LINKS)
        m->r[LR] = (m->pc + i->bytes) | 1;
    if (sets_flags)
        m->n = result >> 31, m->z = !result, m->c = carry, m->v = overflow;
    return i->writes >> PC & 1;
}

#endif
