"""Counts the operations and the memory of PyTorch code, without doing its large arithmetic.

Meta tensors have no values, so a method could not call `.item()` on one or branch by it. Here each tensor is a real
one on the CPU. An operation on large tensors is passed over, and gives zeros in pages that are never touched.
"""

import mmap
import weakref
from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

LARGE_BYTES = 16_384


class Term(IntEnum):
    """The entries of a `Count`. Products are in floating-point operations."""

    CALLS = 0
    CONVOLUTIONS = 1
    BYTES = 2
    DENSE = 3
    DENSE_BFLOAT16 = 4
    CONVOLVED = 5
    CONVOLVED_BFLOAT16 = 6


Count = np.ndarray


def count_of(term: Term = Term.CALLS, amount: float = 0) -> Count:
    return np.eye(len(Term))[term] * amount


class TooManyCalls(Exception):
    pass


class Counter(TorchDispatchMode):
    def __init__(self, passes_over: bool = True) -> None:
        super().__init__()
        self.passes_over = passes_over
        self.total = count_of()
        self.most_calls = np.inf
        self.held = self.peak = 0
        """Bytes in the large tensors that were made while counting."""
        self._storages: set[int] = set()

    def count(self, work: Callable[[], object]) -> Count:
        before = self.total.copy()
        work()
        return self.total - before

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.total[Term.CALLS] += 1
        if self.total[Term.CALLS] > self.most_calls:
            raise TooManyCalls
        if _only_reshapes(func):
            return func(*args, **kwargs)
        inputs, formula = _tensors([*args, *kwargs.values()]), flop_registry.get(func.overloadpacket)
        is_large = formula or any(each.untyped_storage().nbytes() >= LARGE_BYTES for each in inputs)
        result = _pass_over(func, args, kwargs) if self.passes_over and is_large else func(*args, **kwargs)
        if func is torch.ops.aten.empty.memory_format:
            # Filling it may be passed over.
            result = _layout(result).zeros()
        outputs = _tensors([result])
        self.total[Term.BYTES] += sum(each.nbytes for each in inputs + outputs)
        if formula:
            convolves = "convolution" in func.name()
            term = (Term.CONVOLVED if convolves else Term.DENSE) + (inputs[0].dtype == torch.bfloat16)
            self.total[term] += formula(*args, **kwargs, out_val=result)
            self.total[Term.CONVOLUTIONS] += convolves
        for each in outputs:
            self._hold(each.untyped_storage())
        return result

    def _hold(self, storage: torch.UntypedStorage) -> None:
        if (size := storage.nbytes()) >= LARGE_BYTES and id(storage) not in self._storages:
            self._storages.add(id(storage))
            self.held += size
            self.peak = max(self.peak, self.held)
            weakref.finalize(storage, self._free, id(storage), size)

    def _free(self, key: int, size: int) -> None:
        self._storages.remove(key)
        self.held -= size


@cache
def _only_reshapes(func: Any) -> bool:
    return func.is_view or torch.Tag.inplace_view in func.tags or func is torch.ops.aten._unsafe_view.default


def _tensors(values: list[Any]) -> list[Tensor]:
    parts = (part for value in values for part in (value if isinstance(value, list | tuple) else [value]))
    return [part for part in parts if isinstance(part, Tensor)]


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype

    def on_meta(self) -> Tensor:
        return torch.empty_strided(self.shape, self.stride, dtype=self.dtype, device="meta")

    def zeros(self) -> Tensor:
        size = int(np.prod(self.shape)) * self.dtype.itemsize
        if size < LARGE_BYTES:
            return torch.empty_strided(self.shape, self.stride, dtype=self.dtype).zero_()
        pages = torch.frombuffer(mmap.mmap(-1, size), dtype=self.dtype)
        # Autograd refuses to change a view in place, as an in-place ReLU would.
        return pages.new_empty(0).set_(pages.untyped_storage(), 0, self.shape, self.stride)


def _swap(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, kind):
        return change(value)
    return tuple(_swap(part, kind, change) for part in value) if isinstance(value, list | tuple) else value


def _layout(tensor: Tensor) -> _Layout:
    return _Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype)


def _pass_over(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Indices, masks and shapes that depend on values are still worked out, since code branches by them."""
    if func._schema.is_mutable:
        changes_floats = all(each.is_floating_point() for each in _tensors([args[0]])) and "out" not in kwargs
        if changes_floats and len(func._schema.returns) < 2:
            return args[0] if func._schema.returns else None
    elif layouts := _result_layouts(func, *_swap([args, list(kwargs.items())], Tensor, _layout)):
        return _swap(layouts, _Layout, _Layout.zeros)
    return func(*args, **kwargs)


@cache
def _result_layouts(func: Any, args: Any, options: Any) -> Any:
    options = {name: "meta" if name == "device" else value for name, value in _swap(options, _Layout, _Layout.on_meta)}
    try:
        result = func(*_swap(args, _Layout, _Layout.on_meta), **options)
    except (RuntimeError, TypeError):
        return None
    return _swap(result, Tensor, _layout) if any(each.is_floating_point() for each in _tensors([result])) else None
