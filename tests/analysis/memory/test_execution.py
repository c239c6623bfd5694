"""Plans of random graphs, carried out inside one real byte buffer."""

import itertools
import random
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import numpy as np
import onnx
import pytest
from onnx import helper

import profiler_cli

KERNELS = {
    "Neg": np.negative,
    "Identity": lambda x: x,
    "Add": np.add,
    "Concat": lambda *parts: np.concatenate(parts),
    "ReduceSum": lambda x: x.sum(keepdims=True),
}


class Program:
    """A graph of vectors with branches, several inputs and outputs, and unused results."""

    def __init__(self, seed, length):
        rng = random.Random(seed)
        self.values = {
            f"x{n}": np.random.default_rng(n).random(rng.randint(2, 40), "f") for n in range(3)
        }
        self.inputs, self.nodes = list(self.values), {}
        while len(self.nodes) < length:
            op = rng.choice([*KERNELS, "Add", "Concat"])
            recent = list(self.values)[-rng.choice([2, 4, 100]) :]
            operands = rng.choices(recent, k=2 if op in ("Add", "Concat") else 1)
            sizes = [self.values[name].size for name in operands]
            if sum(sizes) < 400 and (op != "Add" or len(set(sizes) - {1}) < 2):
                self.nodes[name := f"t{len(self.nodes)}"] = op, operands
                self.values[name] = KERNELS[op](*map(self.values.get, operands))
        self.outputs = list({name, *rng.sample(list(self.nodes), 2)} - {""})
        self.outputs.sort()

    def plan(self, order=None, **options):
        nodes = [
            helper.make_node(op, operands, [name], name, **{"axis": 0} if op == "Concat" else {})
            for name in order or self.nodes
            for op, operands in [self.nodes[name]]
        ]
        inputs, outputs = (
            [helper.make_tensor_value_info(name, 1, self.values[name].shape) for name in names]
            for names in (self.inputs, self.outputs)
        )
        onnx.save(helper.make_model(helper.make_graph(nodes, "g", inputs, outputs)), "g.onnx")
        return profiler_cli.plan_memory("g.onnx", **options).results[0].memory

    def load(self, memory):
        arena = np.full(memory.arena_bytes, 255, np.uint8)
        self.views = {
            b.name: arena[b.offset : b.offset + b.bytes].view("f") for b in memory.buffers
        }
        self.sources = {b.name: b.reuses for b in memory.buffers}
        for name in self.inputs:
            self.views[name][:] = self.values[name]

    def run(self, name, pause_s=0):
        """A kernel may spoil its output before it reads, unless it was asked to run in place."""
        op, operands = self.nodes[name]
        if not self.sources[name]:
            self.views[name][:] = np.nan
        time.sleep(pause_s)
        self.views[name][:] = KERNELS[op](*map(self.views.get, operands))
        return name

    def ready(self, done, running=()):
        waiting = (name for name in self.nodes if name not in done and name not in running)
        return [n for n in waiting if all(o in done or o in self.inputs for o in self.nodes[n][1])]

    def is_right(self, kept=()):
        return all(np.array_equal(self.views[n], self.values[n]) for n in (*self.outputs, *kept))

    def orders(self, done=()):
        for name in self.ready(done):
            yield from self.orders((*done, name))
        if len(done) == len(self.nodes):
            yield done

    def peak(self, order):
        """Count the aligned bytes of the busiest step, with no help from the planner."""
        return max(
            sum(
                -(-self.values[name].nbytes // 16) * 16
                for name in (*self.inputs, *order[: step + 1])
                if name in (*self.outputs, order[step])
                or any(name in self.nodes[later][1] for later in order[step:])
                or (name in self.inputs and step == 0)
            )
            for step in range(len(order))
        )


@pytest.mark.parametrize(
    ("in_place", "blobs", "reorder"), list(itertools.product([False, True], repeat=3))
)
def test_a_plan_gives_the_outputs_of_a_run_with_no_sharing(in_place, blobs, reorder):
    for seed in range(25):
        program, kept = Program(seed, 24), ["t3"] * (seed % 2)
        options = {"in_place": in_place, "blobs": blobs, "reorder": reorder, "keep": kept}
        memory = program.plan(time_limit_s=0.02, **options)
        program.load(memory)
        for step in memory.steps:
            program.run(step.name)
        assert program.is_right(kept), seed
        assert memory.lower_bound_bytes <= memory.arena_bytes < memory.no_reuse_bytes
        if blobs:
            assert len({(b.blob, b.offset) for b in memory.buffers}) == len(memory.blob_bytes)


@pytest.mark.parametrize(("in_place", "blobs"), list(itertools.product([False, True], repeat=2)))
def test_a_parallel_plan_holds_in_random_orders_and_with_four_workers(in_place, blobs):
    shared = 0
    for seed in range(20):
        program, rng = Program(seed, 24), random.Random(seed)
        memory = program.plan(parallel=True, in_place=in_place, blobs=blobs, time_limit_s=0.02)
        shared += memory.arena_bytes < memory.no_reuse_bytes
        for _ in range(10):
            assert is_right_in_a_random_order(program, memory, rng), seed
        program.load(memory)
        done, running = set(), {}
        with ThreadPoolExecutor(4) as workers:
            while len(done) < len(program.nodes):
                for name in program.ready(done, running.values()):
                    running[workers.submit(program.run, name, rng.random() / 1000)] = name
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    done.add(future.result())
                    del running[future]
        assert program.is_right(), seed
    assert shared > 10


def is_right_in_a_random_order(program, memory, rng):
    program.load(memory)
    done = set()
    while ready := program.ready(done):
        done.add(program.run(rng.choice(ready)))
    return program.is_right()


def test_a_plan_for_one_order_fails_in_others():
    programs = [Program(seed, 24) for seed in range(5)]
    assert not any(is_right_in_a_random_order(p, p.plan(), random.Random(0)) for p in programs)


@pytest.mark.slow
def test_the_best_order_of_a_small_graph_is_that_of_brute_force():
    improved = 0
    for seed in range(120):
        program = Program(seed, 7 if seed % 2 else 5)
        memory = program.plan(reorder=True, time_limit_s=600)
        order = [step.name for step in memory.steps]
        assert program.peak(order) == min(map(program.peak, program.orders())), seed
        assert (memory.lower_bound_bytes, memory.reordering.optimal) == (program.peak(order), True)
        improved += memory.reordering.file_peak_bytes > memory.lower_bound_bytes
    assert improved > 20
