"""How near generated kernels come to the speed of memory. Run `python -m benchmarks.bandwidth`.

Each kernel is timed in turns with a plain copy of as many bytes, and with the same graph as separate ORT nodes. All run
on one thread, whose processor time is taken.

The copy has an advantage: it writes past the cache, where a kernel must first read each line that it writes.
"""

import time
import timeit
from collections.abc import Callable, Sequence

import numpy as np

from tfbridge import backends
from tfbridge.native.engines import own_ops
from tfbridge.translators import Builder
from tfbridge.translators.ir import model
from tfbridge.translators.ir.values import Value
from tfbridge.translators.pipeline import Recipe, stages
from tfbridge.translators.rewrites import Graph

from .__main__ import processor, table

Body = Callable[..., Sequence[Value]]
ROWS, COLUMNS, ROUNDS = 1 << 16, 64, 16
LARGE, SMALL = (ROWS, COLUMNS), (COLUMNS,)


def adam(b: Builder, weight: Value, gradient: Value, mean: Value, square: Value) -> list[Value]:
    mean, square = mean + (gradient - mean) * 0.1, square + (gradient * gradient - square) * 0.001
    return [weight - mean * 0.001 / (b.Sqrt(square) + 1e-7), mean, square]


def batch_norm(b: Builder, x: Value, mean: Value, scale: Value, offset: Value) -> list[Value]:
    return [b.Relu((x - mean) * scale + offset)]


def batch_norm_sums(b: Builder, x: Value, gradient: Value, mean: Value) -> list[Value]:
    return [b.reduce("Sum", each, [0]) for each in (gradient, gradient * (x - mean))]


def logistic_loss(b: Builder, logits: Value, labels: Value) -> list[Value]:
    return [b.reduce("Sum", b.Relu(logits) - logits * labels + b.Log(b.Exp(-b.Abs(logits)) + 1), [1])]


#: Each with the shapes of its inputs.
KERNELS: dict[str, tuple[Body, list[tuple[int, ...]]]] = {
    "Adam": (adam, [LARGE] * 4),
    "Batch norm and ReLU": (batch_norm, [LARGE, SMALL, SMALL, SMALL]),
    "Batch norm's gradient sums": (batch_norm_sums, [LARGE, LARGE, SMALL]),
    "Logistic loss": (logistic_loss, [LARGE, LARGE]),
}


def compiled(body: Body, arrays: Sequence[np.ndarray], fused: bool) -> tuple[Callable[[], object], int]:
    """A function that runs the graph, and the bytes of its inputs and outputs."""
    cpu = backends.resolve("cpu")[0]
    b, feeds = Builder(cpu.target), {f"x{index}": x for index, x in enumerate(arrays)}
    inputs = {name: b.value(x.dtype, x.shape) for name, x in feeds.items()}
    outputs = {f"y{index}": y for index, y in enumerate(body(b, *inputs.values()))}
    # ORT computes every output whichever is fetched. Fetching this one keeps the copy into NumPy out of the time.
    graph = Graph(b, inputs, {**outputs, "done": b.const(True)})
    for rewrite in stages(Recipe(own_ops=True, simplified=False), b.target) if fused else ():
        rewrite(graph)
    session = cpu.open(model.write(graph.inputs, graph.outputs), 1)
    moved = sum(int(each.size) * each.dtype.itemsize for each in (*inputs.values(), *outputs.values()))
    return lambda: session.run(feeds, ["done"]), moved


def measure(name: str) -> dict[str, float]:
    body, shapes = KERNELS[name]
    arrays = [np.random.default_rng(seed).random(shape, np.float32) for seed, shape in enumerate(shapes)]
    (fused, moved), (separate, _) = (compiled(body, arrays, each) for each in (True, False))
    source, target = np.ones((2, moved // 2), np.uint8)
    contestants = (fused, lambda: np.copyto(target, source), separate)
    rounds = [[timeit.timeit(each, number=1, timer=time.thread_time) for each in contestants] for _ in range(ROUNDS)]
    ours, copy, theirs = np.transpose(rounds[1:])
    return {
        "GB/s": moved / np.median(ours) / 1e9,
        "Copy, GB/s": moved / np.median(copy) / 1e9,
        "Times the copy's speed": np.median(copy / ours),
        "Times separate nodes": np.median(theirs / ours),
    }


def main() -> None:
    results = {name: measure(name) for name in KERNELS}
    print(f"{processor()}; instructions: {own_ops.use_instructions()}")
    table(["Kernel", *results["Adam"]], ([name, *each.values()] for name, each in results.items()))


if __name__ == "__main__":
    main()
