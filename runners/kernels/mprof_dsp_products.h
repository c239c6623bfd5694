/* The inner loops of convolutions and dense layers, for SMLAD, which does two products of 16 bits.
 *
 * Each macro defines a whole routine for one size of layer. They are assembly because they need all
 * 14 registers, load several with one LDM, and must fit in a flash's instruction cache. Every
 * instruction has 32 bits, since one that straddles two words slows the fetching.
 *
 * A layer's constants are one stream of words, which is read in order. A word of weights holds two
 * taps of two channels. Both are normally widened, with an SXTB16 each. In a "fused" layer, each
 * half of the word is the number 256 b + a, for a weight a of the first channel and b of the
 * second. It is multiplied as it is, which gives 256 times the second sum plus the first, and so
 * saves an instruction in each word. The compiler fuses a layer only where its weights prove that
 * the second sum fits in 24 bits.
 *
 * A pair of channels has the first one's bias before its weights, from which both sums start. After
 * them come what to add to the second sum, and a multiplier and a control word for each channel:
 *   multiplier    twice TFLite's, less 2^32
 *   bits 0 to 7   one bit less than the right shift, or 0 if there is none
 *   bits 8 to 12  the left shift
 *   bit 14        whether these are the last channels of a loop
 *   bit 15        whether there is a right shift
 *   bits 16 up    the output's zero point, or with a right shift twice that, plus 1
 */
#ifndef MPROF_DSP_PRODUCTS_H
#define MPROF_DSP_PRODUCTS_H

#include "mprof_dsp.h"
#include "mprof_patch.h"

typedef void mprof_dsp_routine(const int32_t *stream, const void *taps, int8_t *output);

/* A call has its routine where others have a second input. */
MPROF_INLINE mprof_dsp_routine *mprof_routine_of(const mprof_call *call) {
    return *(mprof_dsp_routine *const *)(const void *)call->other;
}

/* clang-format off */
#define MPROF_IN_REGISTER __attribute__((unused))
#define MPROF_ROUTINE(name, code)                                                                  \
    __attribute__((naked, aligned(4))) static void name##code_(                                    \
        MPROF_IN_REGISTER const int32_t *stream, MPROF_IN_REGISTER const void *taps,               \
        MPROF_IN_REGISTER int8_t *output) {                                                        \
        __asm__("push.w {r1, r2, r4-r11, lr}\n" code "pop.w {r1, r2, r4-r11, pc}\n");              \
    }                                                                                              \
    static mprof_dsp_routine *const name = name##code_;

/* From a sum to a byte, as mprof_finish does. Each step is done for all the sums that EACH names,
 * so that none waits for the one before. `form` is 2 if no negative output needs rounding, 1 if
 * every shift is to the right, and otherwise 0, which also takes r9. */
#define MPROF_SCALE(sum, multiplier, control) "smmlar " sum "," sum "," multiplier "," sum "\n"
#define MPROF_ROUND(sum, multiplier, control) "add.w " sum "," sum "," sum ", asr #31\n"
#define MPROF_SHIFT(sum, multiplier, control) "asr.w " sum "," sum "," control "\n"
#define MPROF_OFFSET(sum, multiplier, control) "add.w " sum "," sum "," control ", asr #16\n"
#define MPROF_HALVE(sum, multiplier, control) "ssat " sum ", #8," sum ", asr #1\n"
#define MPROF_FINISH_ANY(sum, multiplier, control)                                                 \
    "ubfx r9," control ", #8, #5\n lsl.w " sum "," sum ", r9\n"                                    \
    MPROF_SCALE(sum, multiplier, control)                                                          \
    "ubfx r9," control ", #15, #1\n and.w r9, r9," sum ", lsr #31\n sub.w " sum "," sum ", r9\n"   \
    MPROF_SHIFT(sum, multiplier, control) MPROF_OFFSET(sum, multiplier, control)                   \
    "ubfx r9," control ", #15, #1\n asr.w " sum "," sum ", r9\n ssat " sum ", #8," sum "\n"
#define MPROF_FINISH(form, EACH)                                                                   \
    ".if " #form " == 0\n" EACH(MPROF_FINISH_ANY) ".else\n"                                        \
    EACH(MPROF_SCALE) ".if " #form " == 1\n" EACH(MPROF_ROUND) ".endif\n"                          \
    EACH(MPROF_SHIFT) EACH(MPROF_OFFSET) EACH(MPROF_HALVE) ".endif\n"

/* Loads what follows a pair's weights: r9 for the second sum, then r10 and r11, and r12 and lr. */
#define MPROF_LOAD_FACTORS "ldmia.w r0!, {r9, r10, r11, r12, lr}\n"
#define MPROF_SECOND_SUM(fused, first, second)                                                     \
    ".if " #fused "\n sub.w " second "," second "," first "\n"                                     \
    "add.w " second ", r9," second ", asr #8\n .else\n add.w " second "," second ", r9\n .endif\n"
#define MPROF_IS_LAST "tst.w lr, #0x4000\n"

/* Repeats some code `unrolled` times in each of `trips`, which r2 counts. */
#define MPROF_LOOP(trips, unrolled, code)                                                          \
    ".if " #trips " > 1\n movw r2, #(" #trips ") & 0xFFFF\n"                                       \
    ".if " #trips " > 0xFFFF\n movt r2, #(" #trips ") >> 16\n .endif\n .endif\n"                   \
    "2:\n .if " #trips "\n .rept " #unrolled "\n" code ".endr\n .endif\n"                          \
    ".if " #trips " > 1\n subs.w r2, r2, #1\n bne.w 2b\n .endif\n"

/* Widens `runs` runs of `quads` words for each of three pixels. `starts` has all the first pixel's
 * runs, and then the others'. Four taps become six words: the taps 0 and 2 of each pixel, and then
 * the taps 1 and 3. */
__attribute__((naked, aligned(4), unused)) static void mprof_dsp_widen(
    MPROF_IN_REGISTER const mprof_tap *starts, MPROF_IN_REGISTER void *wide,
    MPROF_IN_REGISTER int32_t runs, MPROF_IN_REGISTER int32_t quads) {
    __asm__("push.w {r4-r11, lr}\n add.w r4, r0, r2, lsl #2\n str.w r4, [sp, #-4]!\n"
            "1: ldr.w r5, [r0, r2, lsl #2]\n ldr.w r6, [r0, r2, lsl #3]\n ldr.w r4, [r0], #4\n"
            "mov.w lr, r3\n"
            "2: ldr.w r10, [r4], #4\n ldr.w r11, [r5], #4\n ldr.w r12, [r6], #4\n"
            "sxtb16 r7, r10\n sxtb16 r8, r11\n sxtb16 r9, r12\n sxtb16 r10, r10, ror #8\n"
            "sxtb16 r11, r11, ror #8\n sxtb16 r12, r12, ror #8\n stmia.w r1!, {r7-r12}\n"
            "subs.w lr, lr, #1\n bne.w 2b\n"
            "ldr.w r4, [sp]\n cmp.w r0, r4\n bne.w 1b\n pop.w {r3-r11, pc}\n");
}

/* Three pixels of two channels. The sums are r3 to r5 and r6 to r8, and the taps r11, r12 and lr. */
#define MPROF_THREE(weights, a, b, c, from_a, from_b, from_c)                                      \
    "smlad " a ", r11," weights "," from_a "\n smlad " b ", r12," weights "," from_b "\n"          \
    "smlad " c ", lr," weights "," from_c "\n"
#define MPROF_ADD_FIRSTS(weights) MPROF_THREE(weights, "r3", "r4", "r5", "r3", "r4", "r5")
#define MPROF_ADD_SECONDS(weights) MPROF_THREE(weights, "r6", "r7", "r8", "r6", "r7", "r8")
#define MPROF_START_FIRSTS(weights) MPROF_THREE(weights, "r3", "r4", "r5", "r5", "r5", "r5")
#define MPROF_START_SECONDS(weights) MPROF_THREE(weights, "r6", "r7", "r8", "r5", "r5", "r5")
#define MPROF_LOAD_TAPS "ldmia.w r1!, {r11, r12, lr}\n"
#define MPROF_FUSED_PAIR(HOW, weights)                                                             \
    MPROF_LOAD_TAPS MPROF_##HOW##_SECONDS(weights)                                                 \
    "sxtb16 " weights "," weights "\n" MPROF_##HOW##_FIRSTS(weights)
#define MPROF_PLAIN_PAIR(HOW)                                                                      \
    MPROF_LOAD_TAPS "sxtb16 r10, r9, ror #8\n sxtb16 r9, r9\n"                                     \
    MPROF_##HOW##_SECONDS("r10") MPROF_##HOW##_FIRSTS("r9")
/* Four taps. `bias` is the register for that, if they are the first. */
#define MPROF_THREE_BY_TWO_QUAD(fused, HOW, bias)                                                  \
    ".if " #fused "\n ldmia.w r0!, {" bias "r9, r10}\n"                                            \
    MPROF_FUSED_PAIR(HOW, "r9") MPROF_FUSED_PAIR(ADD, "r10")                                       \
    ".else\n .ifnb " bias "\n ldmia.w r0!, {" bias "r9}\n .else\n ldr.w r9, [r0], #4\n .endif\n"   \
    MPROF_PLAIN_PAIR(HOW) "ldr.w r9, [r0], #4\n" MPROF_PLAIN_PAIR(ADD) ".endif\n"
#define MPROF_SIX_SUMS(STEP)                                                                       \
    STEP("r3", "r10", "r11") STEP("r4", "r10", "r11") STEP("r5", "r10", "r11")                     \
    STEP("r6", "r12", "lr") STEP("r7", "r12", "lr") STEP("r8", "r12", "lr")

/* Every channel of three pixels, whose taps are widened as mprof_dsp_widen leaves them. Each has
 * `head` quads of taps, and then `trips` of `unrolled`. */
#define MPROF_DSP_THREE_BY_TWO(name, channels, head, trips, unrolled, fused, form)                 \
    MPROF_ROUTINE(name,                                                                            \
        "1:\n" MPROF_THREE_BY_TWO_QUAD(fused, START, "r5, ")                                       \
        ".rept " #head " - 1\n" MPROF_THREE_BY_TWO_QUAD(fused, ADD, "") ".endr\n"                  \
        MPROF_LOOP(trips, unrolled, MPROF_THREE_BY_TWO_QUAD(fused, ADD, ""))                       \
        MPROF_LOAD_FACTORS "ldrd r1, r2, [sp]\n"                                                   \
        MPROF_SECOND_SUM(fused, "r3", "r6") MPROF_SECOND_SUM(fused, "r4", "r7")                    \
        MPROF_SECOND_SUM(fused, "r5", "r8")                                                        \
        MPROF_FINISH(form, MPROF_SIX_SUMS)                                                         \
        "strb.w r4, [r2, #" #channels "]\n strb.w r5, [r2, #2 * " #channels "]\n"                  \
        "strb.w r3, [r2], #2\n" MPROF_IS_LAST                                                      \
        ".if " #channels " & 1\n bne.w 3f\n .endif\n"                                              \
        "strb.w r6, [r2, #-1]\n strb.w r7, [r2, #" #channels " - 1]\n"                             \
        "strb.w r8, [r2, #2 * " #channels " - 1]\n str.w r2, [sp, #4]\n beq.w 1b\n 3:\n")

/* One pixel of up to six channels. The sums are r3 to r5 and r6 to r8, and the weights r9 to r11. */
#define MPROF_FOR_PAIRS(count, STEP, ...)                                                          \
    STEP("r3", "r6", "r9", 0, __VA_ARGS__)                                                         \
    ".if " #count " > 2\n" STEP("r4", "r7", "r10", 2, __VA_ARGS__) ".endif\n"                      \
    ".if " #count " > 4\n" STEP("r5", "r8", "r11", 4, __VA_ARGS__) ".endif\n"
#define MPROF_LOAD_FOR_PAIRS(count, a, b, c)                                                       \
    ".if " #count " > 4\n ldmia.w r0!, {" a "," b "," c "}\n"                                      \
    ".elseif " #count " > 2\n ldmia.w r0!, {" a "," b "}\n .else\n ldr.w " a ", [r0], #4\n .endif\n"
#define MPROF_COPY_BIAS(first, second, weights, ...) "mov.w " second "," first "\n"
#define MPROF_FUSED_WORD(first, second, weights, at, taps)                                         \
    "smlad " second "," taps "," weights "," second "\n sxtb16 " weights "," weights "\n"          \
    "smlad " first "," taps "," weights "," first "\n"
#define MPROF_PLAIN_WORD(first, second, weights, at, taps)                                         \
    "sxtb16 lr," weights ", ror #8\n sxtb16 " weights "," weights "\n"                             \
    "smlad " second "," taps ", lr," second "\n smlad " first "," taps "," weights "," first "\n"
#define MPROF_ONE_BY_SIX_QUAD(count, fused)                                                        \
    ".if " #fused "\n ldr.w lr, [r1], #4\n" MPROF_LOAD_FOR_PAIRS(count, "r9", "r10", "r11")        \
    "sxtb16 r12, lr\n sxtb16 lr, lr, ror #8\n" MPROF_FOR_PAIRS(count, MPROF_FUSED_WORD, "r12")     \
    MPROF_LOAD_FOR_PAIRS(count, "r9", "r10", "r11") MPROF_FOR_PAIRS(count, MPROF_FUSED_WORD, "lr") \
    ".else\n ldr.w r12, [r1]\n" MPROF_LOAD_FOR_PAIRS(count, "r9", "r10", "r11")                    \
    "sxtb16 r12, r12\n" MPROF_FOR_PAIRS(count, MPROF_PLAIN_WORD, "r12")                            \
    "ldr.w r12, [r1], #4\n" MPROF_LOAD_FOR_PAIRS(count, "r9", "r10", "r11")                        \
    "sxtb16 r12, r12, ror #8\n" MPROF_FOR_PAIRS(count, MPROF_PLAIN_WORD, "r12") ".endif\n"
#define MPROF_SUMS_0(STEP) STEP("r3", "r10", "r11") STEP("r6", "r12", "lr")
#define MPROF_SUMS_2(STEP) STEP("r4", "r10", "r11") STEP("r7", "r12", "lr")
#define MPROF_SUMS_4(STEP) STEP("r5", "r10", "r11") STEP("r8", "r12", "lr")
#define MPROF_STORE_PAIR(first, second, weights, at, count, fused, form)                           \
    ".if " #form " == 3\n ldr.w lr, [r0], #4\n .if " #fused "\n"                                   \
    "sub.w " second "," second "," first "\n asr.w " second "," second ", #8\n .endif\n"           \
    "strd " first "," second ", [r2, #4 * " #at "]\n .else\n"                                      \
    MPROF_LOAD_FACTORS MPROF_SECOND_SUM(fused, first, second) MPROF_FINISH(form, MPROF_SUMS_##at)  \
    "strb.w " first ", [r2, #" #at "]\n"                                                           \
    ".if " #count " > " #at " + 1\n strb.w " second ", [r2, #" #at " + 1]\n .endif\n .endif\n"
#define MPROF_ONE_BY_SIX(count, head, trips, unrolled, fused, form)                                \
    MPROF_LOAD_FOR_PAIRS(count, "r3", "r4", "r5") MPROF_FOR_PAIRS(count, MPROF_COPY_BIAS, 0)       \
    ".rept " #head "\n" MPROF_ONE_BY_SIX_QUAD(count, fused) ".endr\n"                              \
    MPROF_LOOP(trips, unrolled, MPROF_ONE_BY_SIX_QUAD(count, fused))                               \
    "ldrd r1, r2, [sp]\n" MPROF_FOR_PAIRS(count, MPROF_STORE_PAIR, count, fused, form)

/* Every channel of one pixel, whose taps lie end to end. The channels that are left over after the
 * sixes have a loop that is not unrolled. Form 3 stores the sums as they are, in whole pairs of
 * words. Its biases are 0, and only a control word follows a pair's weights. */
#define MPROF_DSP_ONE_BY_SIX(name, channels, head, trips, unrolled, fused, form)                   \
    MPROF_ROUTINE(name,                                                                            \
        ".if " #channels " >= 6\n 1:\n" MPROF_ONE_BY_SIX(6, head, trips, unrolled, fused, form)    \
        ".if " #form " == 3\n add.w r2, r2, #24\n .else\n add.w r2, r2, #6\n .endif\n"             \
        "str.w r2, [sp, #4]\n" MPROF_IS_LAST "beq.w 1b\n .endif\n"                                 \
        ".if " #channels " - " #channels " / 6 * 6\n"                                              \
        MPROF_ONE_BY_SIX((channels - channels / 6 * 6), 0, (head + trips * unrolled), 1, fused,    \
                         form)                                                                     \
        ".endif\n")

/* Two taps of four channels. The sums are r3 to r6, and r2 is the first channel's number. */
#define MPROF_DEPTHWISE_PAIR(biases)                                                               \
    "ldmia.w r1!, {r7, r8}\n ldmia.w r0!, {" biases "r9-r12}\n"                                    \
    "ldr.w r7, [r7, r2]\n ldr.w r8, [r8, r2]\n"                                                    \
    "pkhbt lr, r7, r8, lsl #16\n pkhtb r7, r8, r7, asr #16\n"                                      \
    "sxtb16 r8, lr\n sxtb16 lr, lr, ror #8\n smlad r3, r8, r9, r3\n smlad r4, lr, r10, r4\n"       \
    "sxtb16 r8, r7\n sxtb16 r7, r7, ror #8\n smlad r5, r8, r11, r5\n smlad r6, r7, r12, r6\n"
#define MPROF_DEPTHWISE_TAP(biases)                                                                \
    "ldr.w r7, [r1], #4\n ldmia.w r0!, {" biases "r9, r10}\n ldr.w r7, [r7, r2]\n"                 \
    "sxtb16 r8, r7\n sxtb16 r7, r7, ror #8\n smlabb r3, r8, r9, r3\n smlatt r5, r8, r9, r5\n"      \
    "smlabb r4, r7, r10, r4\n smlatt r6, r7, r10, r6\n"
#define MPROF_FIRST_TWO(STEP) STEP("r3", "r10", "r11") STEP("r4", "r12", "lr")
#define MPROF_LAST_TWO(STEP) STEP("r5", "r10", "r11") STEP("r6", "r12", "lr")

/* Some channels of one pixel of a depthwise layer, four at a time, given a pointer for each tap.
 * Four channels have their biases, their weights in 16 bits, and their multipliers and control
 * words. An odd tap comes first, with the channels 0, 2, 1 and 3. Then comes a word for each
 * channel of each two taps. Bit 13 marks the last four if only `left_over` of them exist. */
#define MPROF_DSP_DEPTHWISE(name, taps, left_over, form)                                           \
    MPROF_ROUTINE(name,                                                                            \
        "mov.w r2, #0\n 1:\n .if " #taps " & 1\n" MPROF_DEPTHWISE_TAP("r3-r6, ")                   \
        ".else\n" MPROF_DEPTHWISE_PAIR("r3-r6, ") ".endif\n"                                       \
        ".if " #taps " <= 14\n .rept (" #taps " - 1) / 2\n" MPROF_DEPTHWISE_PAIR("") ".endr\n"     \
        ".else\n .if (" #taps " - 1) & 2\n" MPROF_DEPTHWISE_PAIR("") ".endif\n"                    \
        "2:\n" MPROF_DEPTHWISE_PAIR("") MPROF_DEPTHWISE_PAIR("")                                   \
        "ldr.w r7, [sp]\n movw r8, #" #taps "\n add.w r7, r7, r8, lsl #2\n"                        \
        "cmp.w r1, r7\n bne.w 2b\n .endif\n"                                                       \
        "ldmia.w r0!, {r10, r11, r12, lr}\n ldrd r1, r7, [sp]\n"                                   \
        MPROF_FINISH(form, MPROF_FIRST_TWO) "ldmia.w r0!, {r10, r11, r12, lr}\n"                   \
        "add.w r7, r7, r2\n" MPROF_FINISH(form, MPROF_LAST_TWO) "strb.w r3, [r7]\n"                \
        ".if " #left_over "\n tst.w lr, #0x2000\n"                                                 \
        ".if " #left_over " == 1\n bne.w 3f\n .endif\n .endif\n strb.w r4, [r7, #1]\n"             \
        ".if " #left_over " == 2\n bne.w 3f\n .endif\n strb.w r5, [r7, #2]\n"                      \
        ".if " #left_over " == 3\n bne.w 3f\n .endif\n strb.w r6, [r7, #3]\n"                      \
        "add.w r2, r2, #4\n" MPROF_IS_LAST "beq.w 1b\n 3:\n")
/* clang-format on */

#endif
