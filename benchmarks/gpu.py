"""Times a case on a GPU beside PyTorch there, with the data resident and with transfers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
import torch

from gradwire.ops import OPS

from .case import Case
from .timing import median_seconds

torch.set_default_device("cuda")


def _on_host(result: Any) -> Any:
    if isinstance(result, tuple | list):
        return tuple(map(_on_host, result))
    return result.get() if isinstance(result, cupy.ndarray) else result.detach().cpu().numpy()


def _seconds(call: Callable[[], Any], budget: float) -> float:
    return median_seconds(lambda: (call(), torch.cuda.synchronize()), budget)


def compare(gw: Any, case: Case, dtype: str, budget: float) -> tuple[float, bool] | None:
    """Prints the case's row. Returns its ratio to PyTorch, and whether the two agree."""
    theirs = case.peers().get("PyTorch")
    if theirs is None:
        return None
    whole = OPS[case.op].whole_inputs
    resident = {
        name: cupy.asarray(x, None if isinstance(x, np.ndarray) or name in whole else dtype)
        for name, x in case.tensors.items()
    }
    method = partial(getattr(gw, case.op), **case.options)
    ours, with_transfers = partial(method, **resident), partial(method, **case.tensors)
    result = _on_host(ours())
    agrees = case.disagreement(result, _on_host(theirs())) <= case.agrees_within
    seconds, peer_seconds = _seconds(ours, budget), _seconds(theirs, budget)
    notes = f"PyTorch {1e3 * peer_seconds:.3g}; ours with transfers "
    notes += f"{1e3 * _seconds(with_transfers, budget):.3g}"
    if case.bound_by_memory:
        moved = sum(array.nbytes for array in (*resident.values(), *result))
        source, target = torch.ones((2, moved // 2), dtype=torch.uint8)
        copy = _seconds(partial(target.copy_, source), budget)
        notes += f"; {copy / seconds:.0%} of copy bandwidth"
    case.report(dtype, seconds, peer_seconds / seconds, notes + "  DISAGREES" * (not agrees))
    return peer_seconds / seconds, agrees
