"""The torch device ``npu``, in host memory. Each operator runs its CPU kernel on CPU views of the same bytes."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.utils import backend_registration

from tle.npu_stand_in import graphs

aten = torch.ops.aten
_CPU_KERNEL = torch.DispatchKeySet(torch.DispatchKey.CPU)
#: Torch has a kernel of these for any device, which would ask the device for more than its operators.
_OVERRIDDEN = (aten._to_copy.default, aten.copy_.default, aten.convolution.default, aten.convolution_backward.default)
#: Torch's kernel of this for any device refuses booleans, which the vendor's takes.
_MORE_DTYPES = (aten.sub.Tensor,)
_ALLOCATIONS = (aten.empty, aten.empty_strided)
_AUTOCAST = (aten.linear, aten.matmul, aten.mm, aten.bmm, aten.addmm, aten.baddbmm, aten.conv1d, aten.conv2d)
#: The vendor's allocator leaves room after a tensor, so kernels that overrun a little pass there. Here they would
#: damage the heap. The checker reports an access to this room, and the simulator warns of it.
_SLACK_BYTES = 1 << 17
#: A registration lasts as long as its library.
_libraries: list[torch.library.Library] = []


def _each(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(_each(change, item) for item in value)
    return change(value)


def is_on_npu(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_cpu and value.device.type == "npu"


def host_view(tensor: torch.Tensor, with_slack: bool = True) -> torch.Tensor:
    storage = tensor.untyped_storage().host_bytes.untyped_storage()  # type: ignore[attr-defined]
    if not with_slack:
        whole, storage = storage, storage[: tensor.untyped_storage().nbytes()]
        storage.slack_bytes = whole.nbytes() - storage.nbytes()
    view = torch._C._VariableFunctions.empty(0, dtype=tensor.dtype, device="cpu")
    view.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
    view = view.conj() if tensor.is_conj() else view
    return view._neg_view() if tensor.is_neg() else view


def npu_storage(host: Any, is_new: bool = True, is_blank: bool = False) -> torch.UntypedStorage:
    size = host.nbytes()
    if is_new and size and host.resizable():
        (host.resize_(0) if is_blank else host).resize_(size + _SLACK_BYTES)  # Growing copies what is there.
    storage: Any = torch._C._construct_storage_from_data_pointer(host.data_ptr(), torch.device("npu", 0), size)
    # This keeps the memory alive. As a tensor, it is also found when a kernel makes a pointer from an integer.
    storage.host_bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(host)
    return storage


def _point_at(tensor: torch.Tensor, host: torch.Tensor, is_new: bool, is_blank: bool = False) -> torch.Tensor:
    layout = npu_storage(host.untyped_storage(), is_new, is_blank), host.storage_offset(), host.shape, host.stride()
    aten.set_.source_Storage_storage_offset.redispatch(_CPU_KERNEL, tensor, *layout)
    return tensor


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.data_ptr()


@functools.cache
def _works_anywhere(op: Any) -> bool:
    """Whether the CPU's kernel takes a tensor of any device."""
    return op.is_view or op.overloadpacket in (aten.set_, aten._local_scalar_dense)


@functools.cache
def _may_resize(op: Any) -> bool:
    return op._schema.is_mutable and (not op._opname.endswith("_") or "resize" in op._opname)


def _run(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The kernel of every operator."""
    if op is aten._local_scalar_dense.default and graphs.is_current_stream_capturing():
        raise RuntimeError("the host cannot read a tensor on the NPU while a graph is being captured")
    if _works_anywhere(op):
        return op.redispatch(_CPU_KERNEL, *args, **kwargs)
    if op is aten._to_copy.default and kwargs.get("dtype") == torch.float64 and not kwargs.get("device"):
        warnings.warn("an NPU has no float64, so this cast gives float32, as it does in torch_npu", stacklevel=2)
        kwargs["dtype"] = torch.float32
    viewed: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def to_host(value: Any) -> Any:
        if is_on_npu(value):
            view = host_view(value)
            viewed[id(view)] = value, view
            return view
        if isinstance(value, torch.Tensor):
            viewed[id(value)] = value, value
        return torch.device("cpu") if isinstance(value, torch.device) and value.type == "npu" else value

    def to_npu(value: Any) -> Any:
        if id(value) in viewed:
            return viewed[id(value)][0]
        if isinstance(value, torch.Tensor) and getattr(kwargs.get("device"), "type", "npu") == "npu":
            is_new = all(value.untyped_storage() is not view.untyped_storage() for _, view in viewed.values())
            return _point_at(
                torch._C._acc.create_empty_tensor((0,), value.dtype), value, is_new, op.overloadpacket in _ALLOCATIONS
            )
        return value

    result = graphs.run_operator(op, _each(to_host, args), {name: _each(to_host, kwargs[name]) for name in kwargs})
    for tensor, view in viewed.values() if _may_resize(op) else ():
        if _layout(tensor) != _layout(view):
            _point_at(tensor, view, is_new=view.data_ptr() != tensor.data_ptr())
    return _each(to_npu, result)


def _run_autocast(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    def lower(value: Any) -> Any:
        is_eligible = is_on_npu(value) and value.is_floating_point() and value.dtype != torch.float64
        return value.to(torch.get_autocast_dtype("npu")) if is_eligible else value

    with torch.autocast("npu", enabled=False):
        return op(*_each(lower, args), **kwargs)


def _with_generic_and_cpu_kernels() -> list[Any]:
    """Torch would choose the generic kernel, which rounds at each of its steps."""
    cpu, generic = map(torch._C._dispatch_get_registrations_for_dispatch_key, ("CPU", "CompositeExplicitAutograd"))
    names = [
        name.removeprefix("aten::").partition(".") for name in set(cpu) & set(generic) if name.startswith("aten::")
    ]
    return [getattr(getattr(aten, packet), overload or "default") for packet, _, overload in names]


def register_device(device_module: ModuleType) -> None:
    backend_registration._setup_privateuseone_for_python_backend("npu", device_module)
    every, own = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend([every, own])
    every.fallback(_run, "PrivateUse1")
    every.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for op in {*_OVERRIDDEN, *_MORE_DTYPES, *_with_generic_and_cpu_kernels()}:
        own.impl(op, functools.partial(_run, op), "PrivateUse1")
    for op in (packet.default for packet in _AUTOCAST):
        own.impl(op, functools.partial(_run_autocast, op), "AutocastPrivateUse1")
    own.impl("record_stream", lambda tensor, stream: None, "PrivateUse1")
    own.impl("_pin_memory", lambda tensor, device=None: tensor.clone(), "CPU")
