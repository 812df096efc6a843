"""Runs the benchmarks, each in a new process, and prints their tables as Markdown."""

import argparse
import multiprocessing
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tqdm import tqdm

from . import never_slower, speed, startup
from .contestants import CONTESTANTS
from .models import RELATIVES, SUITE

PARTS = ("speed", "relatives", "never-slower", "startup")


def processor() -> str:
    facts = dict(line.split(":", 1) for line in Path("/proc/cpuinfo").read_text().splitlines() if ":" in line)
    facts = {key.strip(): value.strip() for key, value in facts.items()}
    features = [
        name
        for name in ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "amx_tile")
        if name in facts.get("flags", "").split()
    ]
    model = f"family {facts.get('cpu family')}, model {facts.get('model')}"
    return f"{facts.get('model name')} ({model}; {', '.join(features)}), {len(os.sched_getaffinity(0))} cores"


def isolated(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    text = [[f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in line] for line in lines]
    print("", *(f"| {' | '.join(line)} |" for line in text), sep="\n", flush=True)


def report_speed(names: Sequence[str], contestants: Sequence[str], backend: str | None) -> None:
    results = {name: isolated(speed.measure, name, contestants, backend) for name in tqdm(names, "models")}
    columns = [each for each in (*contestants, backend) if each and each != "tensorflow"]
    table(["Model", *columns], ([name, *map(r["speedup"].get, columns)] for name, r in results.items()))
    table(
        ["Model", "TensorFlow, ms", "Clusters", "Relative error", "GFLOP/s", "Large MatMul, GFLOP/s"],
        (
            [name, r["tensorflow_ms"], r["clusters"], r["error"].get("tfbridge"), r["gflops"], r["matmul_gflops"]]
            for name, r in results.items()
        ),
    )


def report_never_slower(names: Sequence[str]) -> None:
    results = {name: isolated(never_slower.measure, name) for name in tqdm(names, "never slower")}
    table(
        ["Program", "tfbridge", "TensorFlow, ms", "Share of calls in ORT"],
        ([n, *r.values()] for n, r in results.items()),
    )
    print(f"\nA small cluster, ORT's run included: {isolated(never_slower.kernel_overhead)['cluster_us']:.1f} µs")


def report_startup(names: Sequence[str]) -> None:
    rows = []
    for name in tqdm(names, "first calls"):
        plain, bridged = (isolated(startup.measure, name, on) for on in (False, True))
        times = [plain["first_call_s"], bridged["first_call_s"], bridged["settled_s"]]
        rows.append([name, *times, round(plain["peak_mb"]), round(bridged["peak_mb"])])
    table(["Model", "First call, s", "Bridged", "Settled after", "Peak memory, MB", "Bridged"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", nargs="+", choices=[*SUITE, *RELATIVES, *never_slower.PROGRAMS])
    parser.add_argument("--contestants", nargs="+", choices=list(CONTESTANTS), default=list(CONTESTANTS))
    parser.add_argument("--backend", help="also time this backend, such as cuda")
    options = parser.parse_args()

    def chosen(part: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if part in options.parts and name in (options.only or names)]

    onednn = os.environ["TF_ENABLE_ONEDNN_OPTS"]
    print(f"{processor()}; TensorFlow {version('tensorflow')}, TF_ENABLE_ONEDNN_OPTS={onednn}")
    if names := chosen("speed", SUITE):
        report_speed(names, options.contestants, options.backend)
    if names := chosen("relatives", RELATIVES):
        report_speed(names, ["tfbridge"], options.backend)
    if names := chosen("never-slower", never_slower.PROGRAMS):
        report_never_slower(names)
    if names := chosen("startup", ["MobileNetV2", "ResNet50", "Encoder"]):
        report_startup(names)


if __name__ == "__main__":
    main()
