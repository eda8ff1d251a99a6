"""A second device, `cpu:1`, that computes on the CPU and enforces CUDA's placement rules."""

import torch
from torch import Generator as HostGenerator
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)
# CUDA accepts tensors from different devices in these.
CROSS_DEVICE_FUNCTIONS = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "backward"}
INDEXING_FUNCTIONS = {"__getitem__", "__setitem__", "index_put", "index_put_"}
# Elsewhere a zero-dimensional host tensor acts as a scalar.
JOINING_FUNCTIONS = {"stack", "cat"}


class DeviceMismatchError(AssertionError):
    pass


class DeviceGenerator(HostGenerator):
    pass


def create_generator(device="cpu"):
    """Replaces `torch.Generator`, which drops a CPU's index."""
    return DeviceGenerator() if torch.device(device) == DEVICE else HostGenerator()


def is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "is_simulated", False)


def list_tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


class SimulatedDevice(TorchFunctionMode):
    """Marks the storages that are on `DEVICE`. Operators propagate the mark to their results."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        inputs = list_tensors((args, kwargs))
        uses_device = any(map(is_on_device, inputs))
        if name == "__get__" and uses_device:
            overrides = {Tensor.device: DEVICE, Tensor.is_cpu: False}
            if function.__self__ in overrides:
                return overrides[function.__self__]
        destination = get_destination(name, args, kwargs)
        if uses_device and destination is None:
            check_placement(name, args, inputs)
        is_result_on_device = uses_device if destination is None else destination == DEVICE
        generator = kwargs.get("generator")
        if generator and isinstance(generator, DeviceGenerator) != is_result_on_device:
            raise DeviceMismatchError(f"{name} uses another device's random number generator.")

        result = function(*args, **kwargs)
        if destination is not None and isinstance(result, Tensor):
            is_transfer = any(is_on_device(tensor) != is_result_on_device for tensor in inputs)
            result = result.clone() if is_transfer or not inputs else result
        if is_result_on_device and name not in CROSS_DEVICE_FUNCTIONS:
            host_inputs = [tensor for tensor in inputs if not is_on_device(tensor)]
            for tensor in list_tensors(result):
                if any(tensor is host_input for host_input in host_inputs):
                    raise DeviceMismatchError(f"{name} writes a device value to a host tensor.")
                tensor.untyped_storage().is_simulated = True
        return result


def get_destination(name, args, kwargs):
    """Return the device that the call names, or None if it follows its inputs."""
    if name == "cpu":
        return torch.device("cpu")
    if name in ("to", "type_as"):
        for value in args[1:]:
            if isinstance(value, Tensor):
                return DEVICE if is_on_device(value) else torch.device("cpu")
            if isinstance(value, str | torch.device):
                return torch.device(value)
    return torch.device(kwargs["device"]) if kwargs.get("device") else None


def check_placement(name, args, inputs):
    if name in ("numpy", "__array__"):
        raise DeviceMismatchError("A device tensor is converted to NumPy.")
    if name in CROSS_DEVICE_FUNCTIONS or (name in INDEXING_FUNCTIONS and is_on_device(args[0])):
        return
    for tensor in inputs:
        if not is_on_device(tensor) and (tensor.ndim or name in JOINING_FUNCTIONS):
            raise DeviceMismatchError(f"{name} mixes device tensors with a host {tensor.shape}.")
