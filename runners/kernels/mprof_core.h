/* What all kernels share: how they are called, and TFLite's fixed-point arithmetic. */
#ifndef MPROF_CORE_H
#define MPROF_CORE_H

#include <stddef.h>
#include <stdint.h>

/* Without optimisation, inlining would only make the frames large. */
#if defined(__GNUC__) && defined(__OPTIMIZE__)
#define MPROF_INLINE static inline __attribute__((always_inline))
#define MPROF_SHARED static __attribute__((noinline, unused))
#else
#define MPROF_INLINE static inline
#define MPROF_SHARED static inline
#endif

/* Clang unrolls loops of a known length many times over, which costs more flash than it is worth.
 */
#ifdef __clang__
#define MPROF_ROLLED _Pragma("clang loop unroll(disable) vectorize(disable)")
#define MPROF_UNROLLED _Pragma("clang loop unroll_count(4) vectorize(disable)")
#elif defined(__GNUC__)
#define MPROF_ROLLED
#define MPROF_UNROLLED _Pragma("GCC unroll 4")
#else
#define MPROF_ROLLED
#define MPROF_UNROLLED
#endif

_Static_assert(-3 >> 1 == -2, "The kernels need a right shift that keeps the sign.");

/* One use of a kernel. Whatever it does not need is null. */
typedef struct mprof_call {
    void (*run)(const struct mprof_call *call);
    const void *shape;
    const void *weights;
    const void *table;
    const int8_t *input;
    const int8_t *other;
    int8_t *output;
    void *scratch;
} mprof_call;

typedef struct {
    void *data;
    size_t bytes;
} mprof_port;

/* The factor multiplier * 2^(shift - 31). */
typedef struct {
    int32_t multiplier, shift;
} mprof_factor;

/* What the compiler has proved of a layer's factors and limits, so that a kernel may skip work. */
enum {
    MPROF_ANY,
    /* In the others, every shift is to the right. */
    MPROF_SHRINKS,   /* the limits are those of int8 */
    MPROF_RECTIFIES, /* the lower limit is the zero point, so no negative sum needs rounding */
    MPROF_SATURATES  /* both, which is what a ReLU normally comes to */
};

/* An output's zero point, and the limits that its activation sets. */
typedef struct {
    int16_t zero, low, high, form;
} mprof_range;

/* A window that slides over images of NHWC order. `top` and `left` are the padding. */
typedef struct {
    int32_t batches, height, width, depth;
    int32_t out_height, out_width, out_depth;
    int32_t rows, columns;
    int32_t stride_y, stride_x, dilation_y, dilation_x, top, left;
    int32_t groups, input_zero, weight_zero;
    mprof_range range;
} mprof_window;

MPROF_INLINE int32_t mprof_min(int32_t a, int32_t b) {
    return a < b ? a : b;
}

MPROF_INLINE int32_t mprof_max(int32_t a, int32_t b) {
    return a > b ? a : b;
}

MPROF_INLINE int32_t mprof_clamp(int32_t value, int32_t low, int32_t high) {
    return mprof_min(mprof_max(value, low), high);
}

/* Whether 0 <= index < size. */
MPROF_INLINE int mprof_within(int32_t index, int32_t size) {
    return (uint32_t)index < (uint32_t)size;
}

/* a * b / 2^31, with halves rounded up. They are never both INT32_MIN. */
MPROF_INLINE int32_t mprof_product(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a * b + (1 << 30)) >> 31);
}

/* value / 2^bits for 1 to 31 bits, with halves rounded away from zero. */
MPROF_INLINE int32_t mprof_halve(int32_t value, int32_t bits) {
    return (((value + (value >> 31)) >> (bits - 1)) + 1) >> 1;
}

/* From a sum to an output. It rounds twice, because TFLite Micro does. */
MPROF_INLINE int8_t mprof_finish(int32_t sum, mprof_factor factor, mprof_range range) {
    int32_t scaled;
    if (range.form != MPROF_ANY || factor.shift < 0)
        scaled = mprof_halve(mprof_product(sum, factor.multiplier), -factor.shift);
    else
        scaled = mprof_product((int32_t)((uint32_t)sum << factor.shift), factor.multiplier);
    scaled = (int32_t)((uint32_t)scaled + (uint32_t)range.zero);
    return (int8_t)mprof_clamp(scaled, range.low, range.high);
}

#endif
