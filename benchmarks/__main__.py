"""Runs the benchmarks, each in a new process, and prints their tables as Markdown."""

import argparse
import importlib
import itertools
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tqdm import tqdm

from . import programs, turns, whole
from .contestants import BRIDGED, PLAIN

#: Each part that is timed in turns: the module that has its workloads, and its contestants.
TIMED = {
    "speed": ("models", ["xla", "tf2onnx", "openvino", "litert", *BRIDGED]),
    "relatives": ("models", ["tfbridge"]),
    "calls": ("calls", ["tfbridge"]),
    "training": ("training", ["xla", "jax", "tfbridge"]),
    "loops": ("loops", ["xla", "tfbridge"]),
    "never-slower": ("never_slower", ["tfbridge"]),
    "pretrained": ("pretrained", ["tfbridge", "int8"]),
}
PARTS = (*TIMED, "programs", "serving", "startup", "resources", "pretrained-memory")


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
    """Each row is printed as it comes."""
    print()
    for line in itertools.chain([header, ["---"] * len(header)], rows):
        cells = (
            f"{cell:.3g}"
            if isinstance(cell, float) and cell < 1000
            else f"{cell:.0f}"
            if isinstance(cell, float)
            else str(cell)
            for cell in line
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def module(name: str) -> Any:
    """Imported late: a spawned process imports this file, and the plain one must not get tfbridge with it."""
    return importlib.import_module(f"{__package__}.{name}")


def workloads(part: str) -> list[str]:
    if part in TIMED:
        source = module(TIMED[part][0])
        return list(
            {"speed": getattr(source, "SUITE", ()), "relatives": getattr(source, "RELATIVES", ())}.get(
                part, source.WORKLOADS
            )
        )
    if part == "pretrained-memory":
        return [module("pretrained").GPT2]
    if part in ("programs", "serving"):
        return list(programs.PROGRAMS) if part == "programs" else ["MobileNetV2-served"]
    return list(module("models").SUITE if part == "startup" else module("resources").CHECKS)


def report_times(part: str, names: Sequence[str], options: argparse.Namespace) -> None:
    source, usual = TIMED[part]
    chosen = [each for each in usual if each in options.contestants and each != turns.BASELINE]
    chosen += [options.backend] if options.backend else []
    results = tqdm(turns.compare(source, names, chosen, options.rounds), part, len(names), disable=None)
    rows = ([name, *map(r.speedups.get, chosen), r.milliseconds, r.errors.get("tfbridge", "")] for name, r in results)
    table([part, *chosen, "TensorFlow, ms", "tfbridge's error"], rows)


def report_startup(names: Sequence[str]) -> None:
    startup = module("startup")
    table(startup.HEADER, ([name, *isolated(startup.measure, name)] for name in names))


def report_serving() -> None:
    serving = module("serving")
    with tempfile.TemporaryDirectory() as folder:
        isolated(serving.save, folder)
        both = ([isolated(serving.latencies_ms, folder, n, on) for on in (False, True)] for n in serving.CLIENTS)
        rows = ([clients, *plain, *bridged] for clients, (plain, bridged) in zip(serving.CLIENTS, both))
        table(["Clients", "TensorFlow's median, ms", "p99", "tfbridge's median, ms", "p99"], rows)


def report_both(title: str, measure: Callable[[str, bool], float], names: Sequence[str]) -> None:
    table(
        [title, "TensorFlow", "tfbridge"],
        ([name, *(isolated(measure, name, on) for on in (False, True))] for name in names),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    usual = [part for part in PARTS if not part.startswith("pretrained")]
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=usual, help="the pretrained ones need that extra")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--contestants", nargs="+", choices=[*PLAIN, *BRIDGED], default=[*PLAIN, *BRIDGED])
    parser.add_argument("--backend", help="also time this backend, such as cuda")
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    known = {part: workloads(part) for part in options.parts}
    if unknown := set(options.only or ()).difference(*known.values()):
        parser.error(
            f"these parts have no workload {min(unknown)}; choose from {', '.join(itertools.chain(*known.values()))}"
        )

    onednn = os.environ["TF_ENABLE_ONEDNN_OPTS"]
    print(f"{processor()}; TensorFlow {version('tensorflow')}, TF_ENABLE_ONEDNN_OPTS={onednn}")
    for part, all_names in known.items():
        names = [name for name in all_names if name in (options.only or all_names)]
        if names and part in TIMED:
            report_times(part, names, options)
            if part == "pretrained":
                table(["Memory, GB/s", "Limit of float32 generation, ms"], [isolated(module(part).reading_limit)])
        elif names and part == "pretrained-memory":
            report_both("Resident MB at ten request sizes", module("resources").gpt2_mb, names)
        elif names and part == "startup":
            report_startup(names)
        elif names and part == "programs":
            table(whole.HEADER, (whole.measure(name, min(options.rounds, 5)) for name in names))
        elif names and part == "serving":
            report_serving()
        elif names:
            report_both("Resources", module("resources").measure, names)


if __name__ == "__main__":
    main()
