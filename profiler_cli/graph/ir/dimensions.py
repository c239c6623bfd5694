"""Resolve the shapes that a model declares, and the user's flags, to one shape for each input."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.text import shell_word
from profiler_cli.core.units import format_shape, is_whole
from profiler_cli.graph.ir.batch_axes import (
    dynamic_batch_axes,
    find_batch_slots,
    fixed_batch_axes,
    is_batch,
    is_named_batch,
)

#: A fixed size, the name of a dynamic dimension, or None for a dynamic one with no name.
Dim = int | str | None
#: A shape for each input.
Shapes = tuple[tuple[int, ...] | None, ...]
#: A dimension: its name, or else its input's position and its axis.
Slot = str | tuple[int, int]
#: An array's elements, in row-major order.
Values = tuple[int | float | bool, ...]

#: The most elements of an input whose values may choose a branch or a length.
MAX_VALUES = 4096
_MAX_FLOAT_VALUES = 8


@dataclass(frozen=True, slots=True)
class DeclaredInput:
    """An input as the file declares it. `dims` is None when it does not even give the rank."""

    name: str
    dims: tuple[Dim, ...] | None
    #: The name that a TFLite signature gives it.
    alias: str | None = None


@dataclass(frozen=True, slots=True)
class TokenRequest:
    """The token counts that the user gave for a decoder. None leaves a count to its default."""

    prompt: int | None = None
    generate: int | None = None
    depth: int | None = None
    context: int | None = None

    @property
    def given(self) -> dict[str, int]:
        """The counts that were given, by their options' names."""
        counts = ((name, getattr(self, name)) for name in self.__slots__)
        return {name: count for name, count in counts if count is not None}


@dataclass(frozen=True, slots=True)
class ShapeRequest:
    """What the user asked for. The empty name stands for a model's only input."""

    batch: int | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    #: The shapes of the arrays given with `--input`.
    data_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    #: The elements of those that have at most MAX_VALUES.
    values: Mapping[str, Values] = field(default_factory=dict)
    signature: str | None = None
    #: Whether a fixed shape of length x 1 x features has its batch second, as PyTorch's default is.
    length_first: bool = False
    #: The shapes of one item of `--data`. They size the dynamic dimensions that nothing else does.
    item_shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    #: None in a command that takes even a decoder as one call.
    tokens: TokenRequest | None = None
    #: The input that each output is fed back to, by name. None leaves that to their names.
    carry: Mapping[str, str] | None = None


@dataclass(frozen=True, slots=True)
class Resolution:
    """The shape of each input, and how each size was decided."""

    declared: tuple[DeclaredInput, ...]
    #: The shapes nearest to the request that the file allows.
    shapes: Shapes
    #: The shapes that were asked for. If they differ from `shapes`, the model must be rewritten.
    wanted: Shapes
    #: The axis along which each input holds the items of a batch, if it has one.
    batch_axes: tuple[int | None, ...]
    #: The named dimensions that stand for the batch.
    batch_names: tuple[str, ...]
    dims: Mapping[str, int]
    #: The size of the dynamic batch dimension, where there is one or the user named it.
    batch: int | None
    #: The dimensions that nothing decides. Each is taken as 1, or as 0 if it is a cache's length.
    defaulted: tuple[str, ...]
    #: The defaulted dimensions with their flags, apart from the batch, for which 1 is expected.
    guessed: Mapping[str, str]
    #: The flag that sets each input which declares no shape, by the input's name.
    shapeless: Mapping[str, str]
    #: Like `guessed`, for those that are taken for a batch only because they lead a low-rank input.
    presumed_batch: Mapping[str, str]
    #: Whether the user set every dynamic dimension, so that a clash of shapes is their error.
    chosen: bool
    #: The position of the input behind each name in the request.
    positions: Mapping[str, int]
    #: The positions of the inputs whose data the user gave.
    given: frozenset[int]
    #: The flags that name something this model lacks, each with what the model has instead.
    unmatched: Mapping[str, str]
    warnings: tuple[str, ...]
    #: The elements of each small input that the user gave, by its position.
    values: Mapping[int, Values]
    #: The dimensions that no flag sets, which the graph may yet decide.
    unset: Mapping[Slot, "UnsetDimension"]

    def steering(self, position: int, dtype: str | None) -> Values | None:
        """Return an input's values in its own type, if they may choose a branch or a length.

        A few floats are settings, such as a scale. More are data, on which runtimes round apart.
        """
        values, dtype = self.values.get(position), dtype or ""
        if values is None:
            return None
        if "float" in dtype:
            return tuple(map(float, values)) if len(values) <= _MAX_FLOAT_VALUES else None
        is_integer = ("int" in dtype or dtype == "bool") and all(value % 1 == 0 for value in values)
        return tuple(map(bool if dtype == "bool" else int, values)) if is_integer else None


@dataclass(frozen=True, slots=True)
class UnsetDimension:
    """The size that a dimension has for lack of a flag, and what is known of the dimension."""

    size: int
    #: False when the size follows from the names of other dimensions.
    is_default: bool
    is_batch: bool
    is_cache: bool


class ShapeClashError(InputError):
    """A node cannot take the shapes that the user chose."""

    def __init__(self, complaint: str, resolution: Resolution) -> None:
        super().__init__(f"at these input shapes, {complaint}. Check --shape, --dim and --batch.")
        self.complaint, self.resolution = complaint, resolution


def resolve(
    inputs: Sequence[DeclaredInput],
    request: ShapeRequest,
    solved: Mapping[Slot, int] | None = None,
    caches: Collection[Slot] = (),
) -> Resolution:
    """Give each dynamic dimension the size that a flag sets, or that is `solved`, or a default.

    `caches` are the dimensions that the graph shows to be the length of a key-value cache.
    """
    names = list(dict.fromkeys(d for item in inputs for d in item.dims or () if isinstance(d, str)))
    unmatched = {
        f"--dim {name}": f"has no such dimension. Its named dimensions: {listing(names)}."
        for name in request.dims
        if name not in names
    }
    sizes = _Sizes(inputs, solved or {}, caches)
    for name in names:
        if name in request.dims:
            sizes.set(name, request.dims[name], f"--dim {name}={request.dims[name]}")
    batch_slots = {slot: None for slot in find_batch_slots(inputs) if slot not in (solved or {})}
    fixed_axes = fixed_batch_axes(inputs, request.length_first)
    batch_axes = dynamic_batch_axes(inputs, batch_slots) if batch_slots else fixed_axes
    if request.batch is not None:
        _set_batch(inputs, batch_slots, batch_axes, request.batch, sizes)

    positions, values = {}, {}
    for flag, shapes in (("--shape", request.shapes), ("--input", request.data_shapes)):
        for name, shape in shapes.items():
            position = _find_input(inputs, name)
            if position is None:
                what = "no such input" if name else "no single input, so write NAME= first"
                known = listing(item.name for item in inputs)
                unmatched[f"{flag} {name}".strip()] = f"has {what}. Its inputs: {known}."
            else:
                positions[name] = position
                axis, whole = batch_axes[position], shape
                # The shape or the data of one item stands for every item of a batch.
                if request.batch and axis is not None and shape[axis : axis + 1] == (1,):
                    whole = with_size(shape, axis, request.batch)
                sizes.set_shape(position, whole, flag)
                if name in request.values and flag == "--input" and math.prod(whole) <= MAX_VALUES:
                    values[position] = _broadcast(request.values[name], shape, whole)

    for name, shape in request.item_shapes.items():
        if (position := _find_input(inputs, name if len(inputs) > 1 else "")) is not None:
            sizes.imply(position, shape, batch_axes[position] or 0)

    wanted = tuple(sizes.shape(position) for position in range(len(inputs)))
    shapes_found = tuple(map(_allowed, inputs, wanted))
    dynamic = any(item.dims != shape for item, shape in zip(inputs, shapes_found, strict=True))
    dims = {name: sizes.size(name) for name in names}
    batches = [slot for slot in batch_slots if slot in sizes.defaulted and is_batch(slot, inputs)]
    flags = {slot: _flag(slot, inputs) for slot in sizes.defaulted if slot not in batches}
    has_images = any(len(item.dims or ()) > 3 for item in inputs)
    presumed = [slot for slot in batches if not (has_images or is_named_batch(slot))]
    shapeless = {
        item.name: f"--shape {shell_word(item.name)}=..."
        for item, shape in zip(inputs, shapes_found, strict=True)
        if shape is None
    }
    return Resolution(
        declared=tuple(inputs),
        shapes=shapes_found,
        wanted=wanted,
        batch_axes=batch_axes,
        batch_names=tuple(slot for slot in batch_slots if isinstance(slot, str)),
        dims=dims,
        batch=sizes.size(next(iter(batch_slots))) if batch_slots else request.batch,
        defaulted=tuple(sizes.label(slot) for slot in sizes.defaulted),
        guessed={sizes.label(slot): flag for slot, flag in flags.items()},
        shapeless=shapeless,
        presumed_batch={sizes.label(slot): _flag(slot, inputs) for slot in presumed},
        chosen=dynamic and all(slot in batch_slots for slot in sizes.defaulted),
        positions=positions,
        given=frozenset(positions[name] for name in request.data_shapes if name in positions),
        unmatched=unmatched,
        warnings=tuple(_warnings(sizes, flags, shapeless)),
        values=values,
        unset={
            slot: UnsetDimension(
                size, slot in sizes.defaulted, slot in batch_slots, slot in sizes.caches
            )
            for slot, size in sizes.unset.items()
        },
    )


class _Sizes:
    """The sizes given so far, each with the flag that gave it."""

    def __init__(
        self, inputs: Sequence[DeclaredInput], solved: Mapping[Slot, int], caches: Collection[Slot]
    ) -> None:
        self._inputs, self._solved = inputs, solved
        names = {dim for item in inputs for dim in item.dims or () if isinstance(dim, str)}
        self._sums = {name: terms for name in sorted(names) if (terms := _terms(name, names))}
        self.caches = {*caches, *(f"past_{name}" for name in names)}
        self.unset: dict[Slot, int] = {}
        self._set: dict[Slot, tuple[int, str]] = {}
        self._shapes: dict[int, tuple[int, ...]] = {}
        self._implied: dict[Slot, int] = {}
        self.defaulted: dict[Slot, None] = {}

    def set(self, slot: Slot, size: int, flag: str) -> None:
        self._check(slot, size, flag)
        self._set[slot] = size, flag

    def set_shape(self, position: int, shape: tuple[int, ...], flag: str) -> None:
        item = self._inputs[position]
        given = f'{flag} gives "{item.name}" the shape {format_shape(shape)}'
        takes = f"{given}, but the model takes {format_shape(item.dims)}."
        if item.dims is not None and len(shape) != len(item.dims):
            raise InputError(f"{takes} Give the same number of dimensions.")
        if self._shapes.setdefault(position, shape) != shape:
            earlier = format_shape(self._shapes[position])
            raise InputError(f"{given}, but --shape gives it {earlier}. Drop one of them.")
        for axis, dim in enumerate(item.dims or ()):
            slot = dim if isinstance(dim, str) else (position, axis)
            self._check(slot, shape[axis], f"{given}, which")
            changed = isinstance(dim, int) and dim != shape[axis]
            # Data in the wrong layout is a likelier cause than a request for another resolution.
            if changed and flag == "--input" and slot not in {*self._set, *self._implied}:
                raise InputError(f"{takes} To rewrite it for this shape, add --shape or --batch.")
            if changed and not shape[axis]:
                raise InputError(f"{takes} A fixed dimension cannot become 0.")
            # Exporters reuse one name for unrelated dimensions, so shapes may disagree on it.
            self._implied.setdefault(slot, shape[axis])

    def imply(self, position: int, item: tuple[int, ...], batch_axis: int) -> None:
        dims = self._inputs[position].dims or ()
        is_whole = len(item) == len(dims)
        # An image's channels may be at the other end.
        orders = [item, *([item[2:] + item[:2], item[1:] + item[:1]] if len(item) == 3 else ())]
        shapes = [item] if is_whole else [(*o[:batch_axis], 1, *o[batch_axis:]) for o in orders]
        for shape in (shape for shape in shapes if len(shape) == len(dims)):
            pairs = list(zip(dims, shape, strict=True))
            if all(dim == size for dim, size in pairs if isinstance(dim, int)):
                for axis, (dim, size) in enumerate(pairs):
                    if axis != batch_axis or is_whole:  # an item says nothing of the batch
                        slot = dim if isinstance(dim, str) else (position, axis)
                        self._implied.setdefault(slot, size)
                return

    def shape(self, position: int) -> tuple[int, ...] | None:
        dims = self._inputs[position].dims
        if position in self._shapes or dims is None:
            return self._shapes.get(position)
        return tuple(
            dim
            if isinstance(dim, int) and (position, axis) not in self._set
            else self.size(dim if isinstance(dim, str) else (position, axis))
            for axis, dim in enumerate(dims)
        )

    def size(self, slot: Slot) -> int:
        size = self._flagged(slot)
        size = self._solved.get(slot) if size is None else size
        if size is None:
            size = self._by_name(slot) if isinstance(slot, str) else None
            if size is None:
                self.defaulted[slot] = None
                size = self.minimum(slot)
            self.unset[slot] = size
        return size

    def minimum(self, slot: Slot) -> int:
        return 0 if slot in self.caches else 1

    def _flagged(self, slot: Slot) -> int | None:
        return self._set[slot][0] if slot in self._set else self._implied.get(slot)

    def _by_name(self, name: str) -> int | None:
        """Work out a sum from its terms, or a term from the flags: a solved size may be a guess."""
        if name in self._sums:
            return self._total(self._sums[name])
        for sum_name, terms in self._sums.items():
            total, others = self._flagged(sum_name), [term for term in terms if term != name]
            if total is None or len(others) != len(terms) - 1:
                continue
            unset = [
                term for term in others if isinstance(term, str) and self._flagged(term) is None
            ]
            # Of a cache and new tokens that are both unset, the cache takes the rest.
            if not unset or (name in self.caches and self.caches.isdisjoint(unset)):
                rest = total - self._total(others)
                return rest if rest >= self.minimum(name) else None
        return None

    def _total(self, terms: Sequence[int | str]) -> int:
        return sum(term if isinstance(term, int) else self.size(term) for term in terms)

    def label(self, slot: Slot) -> str:
        return slot if isinstance(slot, str) else f"{self._inputs[slot[0]].name}[{slot[1]}]"

    def _check(self, slot: Slot, size: int, source: str) -> None:
        earlier_size, earlier_flag = self._set.get(slot, (size, ""))
        if earlier_size != size:
            raise InputError(f"{source} contradicts {earlier_flag}. Drop one of them.")


def _terms(name: str, names: Collection[str]) -> list[int | str]:
    """Return the dimensions and numbers whose sum a dimension's name stands for, if it does.

    Decoders name their mask's length "past_X + X" or "total_X". Optimum writes "past_X + 1"
    however many tokens are new.
    """
    words = [word.strip() for word in name.split("+")]
    if len(words) == 1 and name.startswith("total_"):
        new = name.removeprefix("total_")
        words = [f"past_{new}", new]
    elif words[1:] == ["1"] and words[0].startswith("past_"):
        new = words[0].removeprefix("past_")
        words[1] = new if new in names else "1"
    is_sum = len(words) > 1 and all(is_whole(word) or word in names for word in words)
    return [int(word) if is_whole(word) else word for word in words] if is_sum else []


def _broadcast(values: Values, shape: tuple[int, ...], whole: tuple[int, ...]) -> Values:
    """Repeat the elements of one item for each item of a batch."""
    if whole == shape or not values:
        return values
    axis = next(axis for axis, size in enumerate(whole) if size != shape[axis])
    row = math.prod(shape[axis + 1 :])
    rows = (values[start : start + row] for start in range(0, len(values), row))
    return tuple(value for each in rows for value in each * whole[axis])


def _allowed(item: DeclaredInput, shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
    if item.dims is None or shape is None:
        return shape
    pairs = zip(item.dims, shape, strict=True)
    return tuple(dim if isinstance(dim, int) else size for dim, size in pairs)


def with_size(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    """Return a shape with another size on one axis."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def _find_input(inputs: Sequence[DeclaredInput], name: str) -> int | None:
    if not name:
        return 0 if len(inputs) == 1 else None
    return next((i for i, item in enumerate(inputs) if name in (item.name, item.alias)), None)


def _set_batch(
    inputs: Sequence[DeclaredInput],
    slots: Collection[Slot],
    axes: Sequence[int | None],
    batch: int,
    sizes: _Sizes,
) -> None:
    slots = slots or [(position, axis) for position, axis in enumerate(axes) if axis is not None]
    for slot in slots:
        sizes.set(slot, batch, f"--batch {batch}")
    if not slots and batch != 1:
        declared = listing(f"{item.name} {format_shape(item.dims)}" for item in inputs)
        raise InputError(
            f"--batch {batch} needs a batch dimension, and its inputs have none ({declared})."
        )


def _flag(slot: Slot, inputs: Sequence[DeclaredInput]) -> str:
    if isinstance(slot, str):
        return f"--dim {shell_word(slot)}=N"
    item = inputs[slot[0]]
    pattern = "x".join(str(d) if isinstance(d, int) else "N" for d in item.dims or ())
    return f"--shape {shell_word(item.name)}={pattern}"


def default_warning(labels: Sequence[str], size: int, flag: str) -> str:
    """Return the warning that some dimensions got a default size, since no flag sets them."""
    taken = size or "0, an empty cache"
    return f"The dynamic dimension {listing(labels, 3)} is taken as {taken}. Set it with {flag}."


def _warnings(
    sizes: _Sizes, flags: Mapping[Slot, str], shapeless: Mapping[str, str]
) -> Iterator[str]:
    by_flag: dict[tuple[str, int], list[str]] = {}
    for slot, flag in flags.items():
        by_flag.setdefault((flag, sizes.minimum(slot)), []).append(sizes.label(slot))
    for (flag, size), labels in by_flag.items():
        yield default_warning(labels, size, flag)
    for name, flag in shapeless.items():
        yield f'The input "{name}" declares no shape. Set it with {flag}'
