"""Each instruction must do in the simulator what it does in QEMU."""

import contextlib
from itertools import product

import numpy as np
import pytest

from profiler_cli.core.progress import ignore
from profiler_cli.devices.mcu.emulator import emulate
from profiler_cli.devices.mcu.runner_session import RunnerProtocol
from profiler_cli.devices.mcu.serial_port import BoardError
from profiler_cli.devices.mcu.simulator.port import SimulatedPort
from tests.devices.mcu.simulator.snippets import board, costs, image_with
from tests.support.boards import need_qemu


def each(names, *forms):
    return [f"{name} {form}" for name, form in product(names.split(), forms)]


CONDITIONS = ["eq", "ne", "cs", "cc", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"]
#: r6 points at eight words of scratch, and r7 is 4.
ARMV6 = [
    *each("ands eors lsls lsrs asrs adcs sbcs rors orrs bics mvns muls tst cmp cmn", "r0, r1"),
    *each("adds subs", "r0, r1, r2", "r0, r1, #5", "r0, #200"),
    *each("lsls lsrs asrs", "r0, r1, #1", "r0, r1, #31"),
    *each("lsrs asrs", "r0, r1, #32"),
    *each("sxtb sxth uxtb uxth rev rev16 revsh mov movs add", "r0, r1"),
    *("rsbs r0, r1, #0", "movs r0, #0", "cmp r0, #7", "mov ip, r1; add ip, r2; mov r0, ip"),
    *(f"b{condition} 1f; movs r0, #9; 1:" for condition in CONDITIONS),
    *(
        f"{code}; ldr r3, [r6, #4]"
        for code in each("str strh strb", "r1, [r6, #4]", "r1, [r6, r7]")
    ),
    *each("ldr ldrh ldrb ldrsb ldrsh", "r0, [r6, r7]"),
    *("stm r6!, {r0, r2}; subs r6, #8; ldm r6!, {r1, r3}", "push {r0, r1}; pop {r2, r3}"),
    *(
        "sub sp, #8; str r1, [sp, #4]; add r2, sp, #4; ldr r0, [r2]; add sp, #8",
        "adr r0, 1f; .balign 4; 1:",
    ),
    "ldr r0, 1f; b 2f; .balign 4; 1: .word 0x12345678; 2:",
    "cpsid i; mrs r0, primask; cpsie i; mrs r1, primask",
]
SHIFTS = ("", ", lsl #7", ", lsr #32", ", asr #3", ", ror #9", ", rrx")
CONSTANTS = ("#0x5A", "#0x00340034", "#0x56005600", "#0x78787878", "#0x80000000", "#0x3FC00")
OPERANDS = [*(f"r2{shift}" for shift in SHIFTS), *CONSTANTS]
_SIGNS, _SUMS = "s q sh u uq uh", "add16 sub16 add8 sub8 asx sax"
LANES = " ".join(map("".join, product(_SIGNS.split(), _SUMS.split())))
ARMV7 = [
    *each("ands bics orrs orns eors adds adcs sbcs subs rsbs", *(f"r0, r1, {m}" for m in OPERANDS)),
    *each("tst teq cmp cmn mvns", "r1, r2, lsl #3", "r1, #0xFF000000"),
    *each("lsls.w lsrs.w asrs.w rors.w mul sdiv udiv qadd qsub qdadd qdsub usad8", "r0, r1, r2"),
    *each("addw subw", "r0, r1, #0xABC"),
    *each("movw movt", "r0, #0xBEEF"),
    *each("ssat usat", "r0, #8, r1", "r0, #13, r1, asr #5", "r0, #31, r1, lsl #2"),
    *each("ssat16 usat16", "r0, #7, r1"),
    *each("sbfx ubfx bfi", "r0, r1, #3, #9", "r0, r1, #0, #32"),
    *("bfc r0, #5, #11", "pkhbt r0, r1, r2, lsl #9", "pkhtb r0, r1, r2, asr #16"),
    *each("sxtb sxth sxtb16 uxtb uxth uxtb16", "r0, r1, ror #8", "r0, r1, ror #24"),
    *each("sxtab sxtah sxtab16 uxtab uxtah uxtab16", "r0, r1, r2, ror #16"),
    *each("rbit clz rev.w rev16.w revsh.w", "r0, r1"),
    *(f"{code}; sel r3, r1, r2" for code in each(LANES, "r0, r1, r2")),
    *each(
        "smulbb smultb smulbt smuad smuadx smusd smusdx smulwb smulwt smmul smmulr", "r0, r1, r2"
    ),
    *each("mla mls smlabt smlatt smlad smladx smlsd smlawb smlawt usada8", "r0, r1, r2, r3"),
    *each("smmla smmlar smmls smmlsr smull umull smlal umlal umaal", "r0, r1, r2, r3"),
    *each("smlalbb smlaltb smlald smlaldx smlsld smlsldx", "r0, r1, r2, r3"),
    *(f"ite {c}; add{c} r0, r1; mov{CONDITIONS[n ^ 1]} r0, #3" for n, c in enumerate(CONDITIONS)),
    "itete lt; addlt r0, #1; addge r1, #1; cmplt r2, r3; subge r3, r0",
    *each("cbz cbnz", "r1, 1f; movs r0, #9; 1:"),
    *each("ldr ldrh ldrsh ldrb ldrsb", "r0, [r6, #5]!; mov r1, r6", "r0, [r6], #-3; mov r1, r6"),
    *each("ldr ldrsh", "r0, [r6, r7, lsl #2]", "r0, [r6, #-3]"),
    *(f"{code}; ldrd r2, r3, [r6]" for code in each("str strh", "r1, [r6, #1]", "r1, [r6], #4")),
    *("strd r2, r0, [r6, #8]!; ldrd r1, r3, [r6], #-8; mov r0, r6", "pld [r6]"),
    "add r6, #16; stmdb r6!, {r0, r3}; add r6, #8; ldmdb r6, {r1, r2}",
    *(f"ldrex{n} r0, [r6]; strex{n} r2, r1, [r6]; ldr r3, [r6]" for n in ("", "b", "h")),
    "and r1, #1; tbb [pc, r1]; .byte 1, 2; movs r0, #7; adds r2, #1",
    "and r1, #1; tbh [pc, r1, lsl #1]; .short 2, 3; movs r0, #7; adds r2, #1",
]


def floats(kind, a, b, c):
    return [
        *each(" ".join(f"v{name}.{kind}" for name in ARITHMETIC.split()), f"{a}, {b}, {c}"),
        *each(" ".join(f"v{name}.{kind}" for name in UNARY.split()), f"{a}, {b}"),
        *each(f"vmov.{kind}", *(f"{a}, #{value}" for value in (1.0, -0.125, 31.0, 2.5))),
        *(f"vcmp.{kind} {b}, {other}; vmrs APSR_nzcv, fpscr" for other in (c, "#0")),
        *(f"vcvt{mode}.{to}.{kind} s0, {b}" for mode in ("", *"ranpm") for to in ("s32", "u32")),
        *(f"vcvt.{kind}.{source} {a}, s2" for source in ("s32", "u32")),
        *(f"vcvt.{kind}.{fixed} {a}, {a}, #5" for fixed in ("s32", "u16")),
        *(f"vcvt.{fixed}.{kind} {a}, {a}, #5; vmov s1, r0" for fixed in ("s16", "u32")),
    ]


ARITHMETIC = "add sub mul nmul div mla mls nmla nmls fma fms fnma fnms maxnm minnm seleq selgt"
UNARY = "mov abs neg sqrt rinta rintn rintp rintm rintz rintx"
FLOATS = [
    *floats("f32", "s0", "s3", "s5"),
    *floats("f64", "d0", "d1", "d2"),
    *("vcvt.f64.f32 d0, s3", "vcvt.f32.f64 s1, d1", "vcvtt.f16.f32 s0, s3"),
    "vcvtb.f16.f32 s0, s3; vcvtb.f32.f16 s1, s0",
    *("vmov r0, r1, d1", "vmov s0, s1, r2, r3", "vmov r0, s3", "vmov.32 d0[1], r1"),
    *("vstr d1, [r6, #8]; vldr s0, [r6, #12]", "vpush {s2-s5}; vpop {d0-d1}"),
    "vstmia r6!, {s3-s4}; vldmdb r6!, {s0-s1}; mov r0, r6",
]
#: Each case has four registers, the flags, and six floating-point registers.
CASES, IN_WORDS, OUT_WORDS = 12, 11, 7


def checked(code, has_floats):
    """Run some code on every case, and store the registers and the flags that it leaves."""
    load, save = ("vldm r4, {s0-s5}", "vstm r5, {s0-s1}") if has_floats else ("", "")
    flags = "APSR_nzcvqg" if has_floats else "APSR_nzcvq"
    return (
        f"sub sp, #48; movs r0, #{CASES}; 9: str r0, [sp]; add r6, sp, #16; "
        f"ldm r4!, {{r0-r3, r7}}; {load}; adds r4, #24; stm r6!, {{r0-r3}}; stm r6!, {{r0-r3}}; "
        f"subs r6, #32; str r0, [sp, #12]; mov ip, r7; movs r7, #4; msr {flags}, ip; {code}; "
        f"mrs r7, apsr; stm r5!, {{r0-r3, r7}}; {save}; adds r5, #8; "
        "ldr r0, [sp]; subs r0, #1; beq 8f; b 9b; 8: add sp, #48"
    )


def cases():
    rng = np.random.default_rng(0)
    edges = [0, 1, 31, 32, 33, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0x80008000, 0x7FFF80FF]
    words = rng.integers(0, 2**32, (CASES, IN_WORDS), np.uint32)
    words[:7, :4] = rng.choice(edges, (7, 4))
    words[0, :4] = 0x80008000
    words[:, 5:] = (rng.normal(0, 40, (CASES, 6)) * 4).round().astype("f4").view("u4")
    words[::2, 5:] = (rng.normal(0, 3, (CASES // 2, 6))).astype("f4").view("u4")
    words[1, 5:] = np.float32([0, -0.0, 2.5, -2.5, 0, 1e30]).view("u4")
    return words


@pytest.mark.qemu
@pytest.mark.parametrize(
    ("name", "instructions"),
    [("qemu-m0", ARMV6), ("qemu-m7", ARMV6 + ARMV7 + FLOATS)],
    ids=["m0", "m7"],
)
def test_results_and_flags_are_qemus(name, instructions):
    need_qemu(name)
    spec, data = board(f"like: {name}"), cases()
    snippets = [checked(code, name == "qemu-m7") for code in instructions]
    image = image_with(spec, snippets, data.nbytes, 4 * OUT_WORDS * CASES * len(snippets))

    def results(port):
        talk = RunnerProtocol(port, spec.architecture)
        talk.greet(60)
        talk.load([data.tobytes()])
        talk.time(1, 60)
        return np.frombuffer(talk.outputs(120)[0], "u4").reshape(len(snippets), -1)

    with (
        emulate(spec, image) as qemu,
        contextlib.closing(SimulatedPort(spec, image, ignore)) as ours,
    ):
        is_same = (results(qemu) == results(ours)).all(1)
    assert [code for code, same in zip(instructions, is_same, strict=True) if not same] == []


@pytest.mark.downloads
@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("qemu-m0", ".inst.w 0xFB01F002", "an undefined instruction"),  # Thumb-2's MUL
        ("qemu-m4", ".inst.w 0xEE310B02", "an undefined instruction"),  # a sum of doubles
        ("qemu-m0", "adds r4, #1; ldr r0, [r4]", "an unaligned access"),
        ("qemu-m4", "adds r4, #2; ldrd r0, r1, [r4]", "an unaligned access"),
        (
            "qemu-m4",
            "mov r0, #0x70000000; ldr r0, [r0]",
            "a bus error .* reading or writing 0x70000000",
        ),
        ("qemu-m4", "adr r0, 1f; str r0, [r0]; .balign 4; 1:", "a bus error"),
    ],
)
def test_what_a_core_cannot_do_is_a_fault_and_never_a_time(name, code, words):
    with pytest.raises(BoardError, match=words):
        costs(board(f"like: {name}"), [code])
