"""The mark for tests that need a GPU, and a stand-in for one."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")


class OneDevice(TorchDispatchMode):
    """Refuses, as CUDA does, an operation on tensors of two devices. CPU scalars may join in."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        devices = set()
        tree_map_only(torch.Tensor, lambda x: x.ndim and devices.add(x.device), (args, kwargs))
        assert len(devices) < 2 or operation == torch.ops.aten.copy_.default, operation
        return operation(*args, **kwargs or {})
