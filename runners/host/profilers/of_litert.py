"""LiteRT's profiler, which only its C library has."""

import ctypes
import importlib
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t
from pathlib import Path
from typing import Any

from ..job import Job
from ..runtime import UnsupportedError
from ..tensors import Array, read_tensor
from ..tflite_file import litert_can_open
from . import litert_library as api
from .dynamic_outputs import with_fixed_outputs
from .litert_library import Handle, Library
from .stateful import hide_state

_NODE_EVENT = 2


class Engine:
    """A compiled model, which runs the same kernels as the interpreter that was timed."""

    name = "litert"

    def __init__(self, job: Job) -> None:
        assert job.profile is not None
        if job.delegate or job.options:
            raise UnsupportedError("The profiler takes no external delegate and no options.")
        if any(item.dtype == "string" for item in job.inputs):
            raise UnsupportedError(
                "LiteRT's C library, which has the profiler, cannot pass strings."
            )
        self._job, self._folder, self._library = job, job.profile, Library()
        self.version: str = importlib.import_module("ai_edge_litert").__version__
        self._arrays = [read_tensor(item) for item in job.inputs]
        self._hardware = api.HARDWARE_CPU | (api.HARDWARE_GPU if job.accelerator == "gpu" else 0)
        #: The objects that the library points into without copying them.
        self._keep_alive: list[object] = []
        #: The events of operators that are not the file's.
        self._added: set[tuple[int, int, int]] = set()

    def load(self) -> Callable[[], object]:
        """Compile the model, and fill its inputs."""
        call, get = self._library.call, self._library.get
        self._environment = self._library.create_environment(self._hardware)
        model = self._open_model()
        self._index, self._signature = self._choose_signature(model)
        self._compiled = get(
            Handle, "CreateCompiledModel", self._environment, model, self._options()
        )
        arrays = list(self._arrays_in_order())
        for position, array in enumerate(arrays):
            if array.ndim:
                shape = (ctypes.c_int32 * array.ndim)(*array.shape)
                place = self._compiled, self._index, position
                call("CompiledModelResizeInputTensorNonStrict", *place, shape, array.ndim)
        outputs, inputs = self._output_buffers(), self._input_buffers(arrays)
        self._profiler = get(Handle, "CompiledModelGetProfiler", self._compiled)
        run = self._compiled, self._index, len(inputs), inputs, len(outputs), outputs

        def infer() -> None:
            call("StartProfiler", self._profiler)  # which drops the last inference's events
            call("RunCompiledModel", *run)
            for buffer in map(Handle, outputs):  # the GPU call returns before the work ends
                call("LockTensorBuffer", buffer, byref(Handle()), api.LOCK_TO_READ)
                call("UnlockTensorBuffer", buffer)

        self._infer = infer
        return infer

    def outputs(self) -> list[Array]:
        """Raise an error, since only a run without the profiler returns outputs."""
        raise UnsupportedError("A profiled run returns no outputs.")

    def finish(self) -> dict[str, object]:
        """Run the inferences again and write their events, one at a time as the buffer is small."""
        lines: list[bytes] = []
        for inference in range(self._job.runs or 1):
            self._infer()
            count = self._library.get(c_int, "GetNumProfilerEvents", self._profiler).value
            events = (api.Event * count)()
            self._library.call("GetProfilerEvents", self._profiler, count, events)
            lines += (
                b"%d\t%d\t%d\t%d\t%d\t%s\n"
                % (inference, e.kind, e.subgraph, e.node, e.elapsed_us, b" ".join(e.tag.split()))
                for e in events
                if (e.kind, e.subgraph, e.node) not in self._added
            )
        (self._folder / "events.tsv").write_bytes(b"".join(lines))
        return {}

    def _open_model(self) -> Any:
        get, path = self._library.get, Path(self._job.model)
        is_on_cpu = self._hardware == api.HARDWARE_CPU
        if is_on_cpu and (patched := with_fixed_outputs(path, self._job.signature)):
            self._added = {(_NODE_EVENT, patched.subgraph, node) for node in patched.added}
            return self._open_buffer(patched.data)
        try:
            if litert_can_open(self._job.model):
                return get(Handle, "CreateModelFromFile", self._environment, bytes(path))
        except api.StatusError as error:
            if error.status != api.STATUS_UNSUPPORTED:
                raise
        return self._open_buffer(bytearray(path.read_bytes()))

    def _open_buffer(self, data: bytearray) -> Any:
        get = self._library.get
        view = (ctypes.c_char * len(data)).from_buffer(data)
        self._keep_alive.append(view)
        with hide_state(data):
            return get(Handle, "CreateModelFromBuffer", self._environment, view, len(data))

    def _choose_signature(self, model: Handle) -> tuple[int, Handle]:
        get = self._library.get
        for index in range(get(c_size_t, "GetNumModelSignatures", model).value):
            signature = get(Handle, "GetModelSignature", model, index)
            key = get(c_char_p, "GetSignatureKey", signature).value
            if self._job.signature in (None, key.decode(errors="replace")):
                return index, signature
        raise RuntimeError("The model has no such signature.")

    def _options(self) -> Handle:
        call, get = self._library.call, self._library.get
        options: Handle = get(Handle, "CreateOptions")
        call("SetOptionsHardwareAccelerators", options, self._hardware)
        threads = f"num_threads = {self._job.threads}\n".encode()
        # Version 2.1 looks for the first name and 2.4 for the second. Each ignores the other.
        settings = {b"xnnpack": threads, b"cpu_options": threads}
        settings[b"runtime_options_string"] = b"enable_profiling = true\n"
        keep = ctypes.CFUNCTYPE(None, Handle)(lambda _: None)
        self._keep_alive += settings, keep
        for name, toml in settings.items():
            call("AddOpaqueOptions", options, get(Handle, "CreateOpaqueOptions", name, toml, keep))
        return options

    def _arrays_in_order(self) -> Iterator[Array]:
        by_name = {item.name: a for item, a in zip(self._job.inputs, self._arrays, strict=True)}
        for position, array in enumerate(self._arrays):
            name = self._library.get(c_char_p, "GetSignatureInputName", self._signature, position)
            yield array if self._job.signature is None else by_name[name.value.decode()]

    def _input_buffers(self, arrays: list[Array]) -> Any:
        buffers = []
        for position, array in enumerate(arrays):
            layout = api.Layout(array.ndim, 0, array.shape)
            buffer, data = self._buffer("Input", position, layout), Handle()
            self._library.call("LockTensorBuffer", buffer, byref(data), api.LOCK_TO_WRITE)
            ctypes.memmove(data, array.tobytes(), array.nbytes)
            self._library.call("UnlockTensorBuffer", buffer)
            buffers.append(buffer)
        return (Handle * len(buffers))(*buffers)

    def _output_buffers(self) -> Any:
        count = self._library.get(c_size_t, "GetNumSignatureOutputs", self._signature).value
        layouts = (api.Layout * count)()
        place = self._compiled, self._index
        self._library.call("GetCompiledModelOutputTensorLayouts", *place, count, layouts, True)
        return (Handle * count)(*(self._buffer("Output", n, layouts[n]) for n in range(count)))

    def _buffer(self, side: str, position: int, layout: api.Layout) -> Handle:
        """Make the buffer of an "Input" or an "Output"."""
        get = self._library.get
        tensor = get(Handle, f"GetSignature{side}TensorByIndex", self._signature, position)
        kind = get(api.TensorType, "GetRankedTensorType", tensor)
        kind.layout = layout
        place = self._compiled, self._index, position
        needs = get(Handle, f"GetCompiledModel{side}BufferRequirements", *place)
        create = "CreateManagedTensorBufferFromRequirements"
        buffer: Handle = get(Handle, create, self._environment, byref(kind), needs)
        return buffer
