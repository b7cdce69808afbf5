"""A stand-in for a CUDA device, to test without one where tensors are and when the host waits.

All arithmetic is the CPU's. Memory that was put "on the card" is marked, reports a CUDA device,
and is refused where CUDA refuses it. It shows nothing about CUDA's own kernels.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CARD, HOST = torch.device("cuda", 0), torch.device("cpu")

# Their output has no shape that depends on values, but their CUDA kernels read values on the host.
_WAITING_KERNELS = {"linalg_matrix_exp", "linalg_matrix_exp_backward", "_linalg_check_errors"}
_COPIES = {"to", "cpu", "copy_", "tensor", "as_tensor"}


def _memory(tensor):
    with torch._C.DisableTorchFunction():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _on_card(tensor):
    return getattr(_memory(tensor), "on_card", False)


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


class SimulatedCard(TorchFunctionMode):
    """Within this mode, "cuda" is a device."""

    def __init__(self):
        super().__init__()
        self._may_wait = True

    @contextmanager
    def refusing_to_wait(self):
        """Do as `torch.cuda.set_sync_debug_mode("error")` does."""
        self._may_wait = False
        try:
            with _ValuesStayOnCard():
                yield
        finally:
            self._may_wait = True

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, kwargs or {}
        if function == torch.Tensor.device.__get__:
            return CARD if _on_card(args[0]) else HOST
        if name in ("_parse_to", "device", "_has_compatible_shallow_copy_type", "__set__"):
            return function(*args, **kwargs)

        given = _tensors(args, kwargs)
        from_card = any(map(_on_card, given))
        asked = [torch.device(a).type for a in (*args, *kwargs.values()) if _is_device(a)]
        to_card = asked == ["cuda"] if asked or name == "cpu" else from_card
        if name == "numpy" and from_card and not kwargs.get("force"):
            raise TypeError("a tensor on the card cannot become an array")
        # As on CUDA, a single number or an index may be on the host.
        is_mixed = from_card and any(t.ndim and not _on_card(t) for t in given)
        is_index = name == "__getitem__" and _on_card(args[0])
        if is_mixed and not is_index and name not in _COPIES:
            raise RuntimeError(f"{name} got tensors on both devices")
        crosses = is_mixed or (name in _COPIES and to_card != from_card)
        if not self._may_wait and (crosses or (from_card and name in ("numpy", "tolist"))):
            raise RuntimeError(f"{name} is a synchronizing copy")

        args = [HOST if _is_device(value) else value for value in args]
        result = function(*args, **{k: HOST if _is_device(v) else v for k, v in kwargs.items()})
        if name in _COPIES and to_card != from_card:
            result = result.clone()
        if to_card and name != "copy_":
            for tensor in _tensors(result):
                _memory(tensor).on_card = True
        return result


class _ValuesStayOnCard(TorchDispatchMode):
    """Sees the kernels behind each call and its gradient, which torch tags if they read values."""

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        name = kernel.overloadpacket.__name__
        if name == "index":
            waits = any(index.dtype == torch.bool for index in _tensors(args[1]))
        else:
            reading = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = bool(reading.intersection(kernel.tags)) or name in _WAITING_KERNELS
        if waits:
            raise RuntimeError(f"{kernel} is a synchronizing operation")
        return kernel(*args, **(kwargs or {}))
