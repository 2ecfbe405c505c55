"""Time `quantile` beside its peers, and check hotbin's results.

python benchmarks/quantiles.py {cpu,gpu} [--scale FRACTION] [--only WORD]

`per_bin_statistics.print_times` describes the timing.
"""

import argparse
import importlib.util
from functools import partial
from typing import NamedTuple

import numpy as np
import quantile_peers
import sweep_jobs
import torch
from per_bin_statistics import print_times

import hotbin
from hotbin._cli.leaderboard.devices import TorchGpuDevice

MEDIAN, THREE, THOUSAND = (0.5,), (0.01, 0.5, 0.99), tuple(np.linspace(0, 1, 1000).tolist())


class Case(NamedTuple):
    """`target` is the ratio to `numpy.quantile` on the CPU, and to the fastest peer on a GPU."""

    dtype: str
    shape: tuple
    q: tuple = THREE
    axis: int | None = None
    distribution: str = "normal"
    target: float | None = None

    def __str__(self):
        axis = "" if self.axis is None else f", axis={self.axis}"
        return f"{len(self.q)} of {self.distribution} {self.dtype} {'x'.join(map(str, self.shape))}{axis}"


CPU_CASES = [
    Case("float32", (10**7,), target=12),
    Case("float64", (10**7,), target=6),
    Case("uint16", (10**7,), distribution="uniform", target=12),
    Case("float32", (2048, 3072), axis=0, target=4),
    Case("float32", (10**7,), distribution="ReLU"),
    Case("float32", (10**7,), THOUSAND),
    Case("float32", (10**7 // 3, 3), axis=0),
    Case("float32", (10**6, 10), MEDIAN, axis=1),
    Case("float32", (2500, 4000), MEDIAN, axis=1),
    Case("float32", (10**5,)),
    Case("float32", (1000,)),
]
GPU_CASES = [
    Case("float32", (2**26,), target=7),
    Case("float32", (2**26,), distribution="ReLU", target=6),
    Case("bfloat16", (2**26,), target=12),
    Case("float32", (2**20,), target=2),
    Case("float32", (64, 2**20), MEDIAN, axis=1, target=10),
    Case("float32", (4096, 4096), MEDIAN, axis=1, target=4),
    Case("float32", (2**26,), THOUSAND),
    Case("float32", (2**20, 16), axis=1),
]


def create_data(case, device):
    torch.manual_seed(0)
    if case.distribution == "uniform":
        data = 2**16 * torch.rand(case.shape, device=device)
    else:
        data = torch.randn(case.shape, dtype=torch.float64, device=device)
    return (data.relu() if case.distribution == "ReLU" else data).to(getattr(torch, case.dtype))


def bind_calls(case, gpu):
    """Return the calls by name, on the GPU or else on the CPU."""
    job = sweep_jobs.Job("quantile", case.dtype, case.shape, 0, "", "", "", case.axis, None, False, q=case.q)
    tensors = sweep_jobs.Operands([create_data(case, "cuda" if gpu else "cpu")], None, None)
    xp = np
    if gpu:
        xp = importlib.import_module("cupy") if importlib.util.find_spec("cupy") and case.dtype != "bfloat16" else torch
    arrays = tensors if xp is torch else tensors.map_arrays(xp.from_dlpack)
    calls = {"hotbin": quantile_peers.bind_hotbin(job, *(tensors if gpu else arrays))}
    quantile_peers.check_result(job, tensors, calls["hotbin"]())
    for name, takes_tensors, function in quantile_peers.list_peers(job, xp):
        if takes_tensors or xp is not torch:
            calls[name] = partial(function, job, *(tensors if takes_tensors else arrays))
    return calls


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("--scale", type=float, default=1, help="multiply the longest axis by this")
    parser.add_argument("--only", default="", help="run the cases whose descriptions contain this")
    arguments = parser.parse_args()
    gpu = TorchGpuDevice() if arguments.device == "gpu" else None
    hotbin.set_num_threads(1)
    torch.set_num_threads(1)
    for case in GPU_CASES if gpu else CPU_CASES:
        if arguments.only not in str(case):
            continue
        shape = list(case.shape)
        shape[shape.index(max(shape))] = int(max(shape) * arguments.scale)
        case = case._replace(shape=tuple(shape))
        print_times(case, bind_calls(case, gpu), gpu, case.target)


if __name__ == "__main__":
    main()
