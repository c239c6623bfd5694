"""The cycle model against the counts in Arm's manuals, and in measurements of real chips."""

import pytest

from tests.devices.mcu.simulator.snippets import board, costs

pytestmark = pytest.mark.downloads


def core(name, like="qemu-m4", more=""):
    clusters = f"[{{core: Cortex-{name}, count: 1, clock: 25 MHz}}]"
    return board(f"like: {like}\nhardware: {{clusters: {clusters}}}\n{more}")


def assert_cycles(spec, expected):
    found = (each.cycles for each in costs(spec, list(expected)))
    assert dict(zip(expected, found, strict=True)) == expected


def test_a_cortex_m4_pipelines_loads_as_its_manual_says():
    assert_cycles(
        core("M4"),
        {
            "ldr r0, [r4]": 2,
            "ldr r0, [r4]; ldr r1, [r4, #4]": 3,
            "ldr r0, [r4]; ldr r1, [r4, #4]; ldr r2, [r4, #8]": 4,
            "ldr r0, [r4]; ldr r1, [r4, r0]": 4,  # an address that was just loaded
            "ldr r0, [r4]; str r0, [r5, #20]": 3,
            "str r0, [r5, #20]": 1,
            "adds r4, #4; ldr r0, [r4]": 4,  # no result is forwarded to an address
            "ldrd r0, r1, [r4]": 3,
            "ldm r4!, {r0-r3}": 5,
            "ldr r0, [r4, #2]": 3,
            "ldr r0, [r4, #1]": 4,
            "smlad r0, r1, r2, r0; smlad r0, r1, r2, r0": 2,
            "movs r0, #10; 1: subs r0, #1; bne 1b": 1 + 9 * 3 + 2,
            "cmp r0, r0; it eq; addeq r1, #1": 2,  # the IT is folded
            "vmla.f32 s0, s1, s2": 3,
            "vdiv.f32 s0, s1, s2": 14,
            "vmul.f32 s0, s1, s2; vadd.f32 s3, s3, s0": 3,
        },
    )


@pytest.mark.parametrize(("name", "branch", "call"), [("M0", 3, 4 + 3), ("M0+", 2, 3 + 2)])
def test_the_cortex_m0s_differ_in_their_branches(name, branch, call):
    assert_cycles(
        core(name, "qemu-m0"),
        {
            "ldr r0, [r4]; ldr r1, [r4, #4]; str r0, [r5]": 6,
            "ldm r4!, {r0-r2}": 4,
            "muls r0, r1": 1,
            "b 1f; 1:": branch,
            "bl 1f; b 2f; 1: bx lr; 2:": call + branch,
        },
    )


def test_a_cortex_m33_waits_for_late_results():
    assert_cycles(
        core("M33"),
        {
            "ldr.w r0, [r4]; ldr.w r1, [r4, #4]; add.w r2, r3, r3": 3,
            "ldr.w r0, [r4]; add.w r1, r0, r0": 3,
            "ldm.w r4, {r0-r3}": 4,
            "smlad r0, r1, r2, r0; smlad r0, r1, r2, r0": 2,
            "smlad r0, r1, r2, r0; add.w r1, r0, r0": 3,
        },
    )


def test_a_cortex_m7_issues_a_load_beside_a_product_but_never_two_products():
    products = "smlad r0, r6, r7, r0; smlad r1, r6, r7, r1; "
    mixed = "smlad r0, r6, r7, r0; ldr r2, [r4]; smlad r1, r6, r7, r1; ldr r3, [r4]; "
    found = costs(core("M7"), [code * n for code in (products, mixed) for n in (10, 30)])
    assert [found[n + 1].cycles - found[n].cycles for n in (0, 2)] == pytest.approx([40, 40], abs=2)


#: Reads the first bytes of the flash, a word at a time, four times over.
READ = "movs r3, #4; 2: movs r0, #0; 1: ldr r1, [r0], #4; cmp r0, #{}; bne 1b; subs r3, #1; bne 2b"
CODE_CACHE = "code_cache: {size: 1 KiB, ways: 128}"


def flash_waits(timing, *snippets):
    spec = core("M4", more=f"flash_timing: {{wait_states: 5, line: 8 B, {timing}}}")
    return [each.flash_wait_cycles for each in costs(spec, snippets)]


def test_each_line_of_data_waits_once_unless_the_cache_has_lost_it():
    timing = f"{CODE_CACHE}, data_cache: {{size: 256 B, line: 32 B, ways: 8}}"
    fitting, too_large = flash_waits(timing, READ.format(256), READ.format(2048))
    assert fitting == pytest.approx(5 * 256 / 8, abs=30)
    assert too_large == pytest.approx(4 * 5 * 2048 / 8, abs=60)


def test_a_cache_works_only_once_the_firmware_turns_it_on():
    timing = f"{CODE_CACHE}, data_cache: {{size: 4 KiB, ways: 2, register: 0x40022000, bit: 10}}"
    turn_on = "movw r0, #0x2000; movt r0, #0x4002; mov r1, #1024; str r1, [r0]; "
    off, on = flash_waits(timing, READ.format(2048), turn_on + READ.format(2048))
    assert (off, on) == pytest.approx((4 * 5 * 256, 5 * 256), abs=60)


def test_a_loop_that_outgrows_the_code_cache_runs_at_the_flashs_pace():
    loops = [
        f"movs r3, #8; 1: .rept {n}; add.w r0, r0, #1; .endr; subs r3, #1; bne.w 1b"
        for n in (200, 400)
    ]
    small, large = flash_waits(CODE_CACHE, *loops)
    # A line of two instructions takes six cycles, and they take two.
    assert (small, large) == pytest.approx((100 * 4, 8 * 200 * 4), rel=0.3)


def test_prefetching_hides_the_waits_of_code_that_is_slow_enough():
    code = ".rept 200; vdiv.f32 s0, s1, s2; .rept 7; add.w r0, r0, #1; .endr; .endr"
    timings = (f"{{wait_states: 5, line: 16 B, prefetch: {on}}}" for on in ("no", "yes"))
    (without,), (prefetched,) = (
        costs(core("M4", more=f"flash_timing: {t}"), [code]) for t in timings
    )
    assert prefetched.flash_wait_cycles < without.flash_wait_cycles / 2


def test_a_small_cache_keeps_a_loops_start_since_prefetched_lines_are_no_misses():
    lines = ".rept 8; vdiv.f32 s0, s1, s2; vdiv.f32 s3, s1, s2; .endr"
    loop = f"movs r3, #100; .balign 8; 1: {lines}; subs r3, #1; bne.w 1b"
    (waits,) = flash_waits("code_cache: {size: 32 B, ways: 4}, prefetch: yes", loop)
    assert waits < 100


def test_data_goes_ahead_of_a_prefetch():
    lines = ".rept 8; add.w r2, r2, #1; ldr.w r1, [r0], #8; .endr"
    loop = f"movs r3, #100; movs r0, #0; .balign 8; 1: {lines}; subs r3, #1; bne.w 1b"
    assert flash_waits(f"{CODE_CACHE}, prefetch: yes", loop) == pytest.approx([5 * 800], abs=80)
