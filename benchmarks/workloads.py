"""What run_speed.py runs inside a stack: python workloads.py WORK DEVICE FOLDER.

FOLDER goes first on the path. On the CPU it prints each operation's shortest time on one thread, as JSON.
On a GPU it runs each once, at a size that suits the virtual card.
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

WORK, DEVICE, FOLDER = sys.argv[1:]
sys.path.insert(0, FOLDER)

import torch  # noqa: E402

Operations = dict[str, Callable[[], object]]


def from_folder(*modules: Any) -> None:
    for module in modules:
        assert module.__file__.startswith(FOLDER), f"{module.__name__} came from {module.__file__}"


def extensions() -> Operations:
    import torch_scatter as scatter
    import torch_sparse as sparse

    from_folder(scatter, sparse)
    nodes = 2000 if DEVICE == "cpu" else 50
    rows, columns = (torch.randint(nodes, (10 * nodes,)).to(DEVICE) for _ in range(2))
    on_edges, on_nodes = (torch.randn(count, 32).to(DEVICE) for count in (10 * nodes, nodes))
    matrix = sparse.SparseTensor(row=rows, col=columns, value=on_edges[:, 0], sparse_sizes=(nodes, nodes))
    ordered, starts = matrix.storage.row(), matrix.storage.rowptr()
    return {
        "scatter_max": lambda: scatter.scatter_max(on_edges, rows, dim=0),
        "scatter_mul": lambda: scatter.scatter_mul(on_edges, rows, dim=0),
        "segment_sum_coo": lambda: scatter.segment_sum_coo(on_edges, ordered),
        "segment_max_coo": lambda: scatter.segment_max_coo(on_edges, ordered),
        "segment_sum_csr": lambda: scatter.segment_sum_csr(on_edges, starts),
        "segment_max_csr": lambda: scatter.segment_max_csr(on_edges, starts),
        "gather_csr": lambda: scatter.gather_csr(on_nodes, starts),
        "spmm sum": lambda: sparse.matmul(matrix, on_nodes),
        "spmm max": lambda: sparse.matmul(matrix, on_nodes, "max"),
        "random_walk": lambda: matrix.random_walk(ordered, 8),
    }


def torch_itself() -> Operations:
    """Only what torch computes with its own code, and not with BLAS or oneDNN."""
    from_folder(torch)
    functional = torch.nn.functional
    x, y, image = torch.randn(256, 512), torch.randn(256, 512), torch.randn(4, 16, 48, 48)
    index, small = torch.randint(256, (1024,)), torch.randn(8, requires_grad=True)
    return {
        "arithmetic": lambda: x * y + x,
        "exp": x.exp,
        "sum": lambda: (x.sum(0), x.sum(1)),
        "softmax": lambda: x.softmax(1),
        "layer_norm": lambda: functional.layer_norm(x, (512,)),
        "sort": lambda: x[:32].sort(1),
        "index": lambda: x[index],
        "transpose": lambda: x.t().contiguous(),
        "to bfloat16": x.bfloat16,
        "avg_pool2d": lambda: functional.avg_pool2d(image, 3),
        "interpolate": lambda: functional.interpolate(image, scale_factor=2, mode="bilinear"),
        "small autograd": lambda: sum((small * each).sum() for each in range(20)).backward(),
    }


def shortest(operation: Callable[[], object], seconds: float = 0.2) -> float:
    times, end = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        operation()
        times.append(time.perf_counter() - start)
    return min(times)


torch.manual_seed(0)
torch.set_num_threads(1)
operations = {"extensions": extensions, "torch": torch_itself}[WORK]()
if DEVICE == "cpu":
    print(json.dumps({name: shortest(operation) for name, operation in operations.items()}))
else:
    for operation in operations.values():
        operation()
    torch.cuda.synchronize()
