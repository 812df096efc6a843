"""The files under `dump_dir`."""

import itertools
import os
import resource
import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
import pygraphviz
import pytest
import tensorflow as tf
from google.protobuf import text_format

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, clusters, function
from support.dumps import HOSTILE, dump, hostile_picture, loop_with_a_branch, page_data, split_model
from tfbridge import backends, dumps, logs, records
from tfbridge.dumps import crossings, dot, layout, pbtxt
from tfbridge.dumps.boxes import Box, Link, Picture
from tfbridge.frontend.graphs import pipeline
from tfbridge.passes import PASSES
from tfbridge.passes.analysis.context import Edge
from tfbridge.settings import Settings
from tfbridge.translators.graphdef.nodes import GraphDef
from tfbridge.translators.ir import model as models

X = np.linspace(-1, 1, 8 * 64, dtype=np.float32).reshape(8, 64)


def parsed(text):
    return text_format.Parse(text, GraphDef())


def dense():
    w = tf.Variable(np.random.default_rng(0).normal(size=(64, 512)).astype(np.float32))
    return lambda x: tf.tanh(x @ w)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return dump(tmp_path_factory.mktemp("dumps"), *split_model())


@pytest.fixture
def unwarned(monkeypatch):
    monkeypatch.setattr(logs, "_warned", set())


def test_each_pass_leaves_a_graph_that_parses(folder):
    names = ["input", *(each.__name__ for each in PASSES)]
    graphs = [parsed((folder / f"{at}_{name}.pbtxt").read_text()) for at, name in enumerate(names)]
    assert "Svd" in {node.op for node in graphs[0].node}
    kernels = [node for node in graphs[-1].node if node.op == "TfbridgeCluster"]
    assert [node.attr["subgraph"].s for node in kernels] == [b"", b""]
    for kernel in kernels:
        subgraph = parsed((folder / f"{kernel.name}.pbtxt").read_text())
        assert any("MatMul" in node.op for node in subgraph.node)


def test_placement_and_dot_tell_what_stayed_and_why(folder):
    placement = (folder / "placement.txt").read_text()
    assert "Svd" in placement and "2 clusters" in placement
    graph = pygraphviz.AGraph(str(folder / "graph.dot"))
    labels = [[node.attr["label"] for node in cluster.nodes()] for cluster in graph.subgraphs()]
    assert sorted(sum(label.startswith("AssignAddVariableOp") for label in each) for each in labels) == [0, 1]
    assert any("shared, no copy" in edge.attr["label"] for edge in graph.edges())
    assert b"Svd" in graph.draw(format="svg", prog="dot")


@pytest.mark.parametrize("one_file_bytes", [models.ONE_FILE_BYTES, 0], ids=["one file", "weights beside"])
def test_both_models_load_elsewhere_and_compute_the_cluster(tmp_path, monkeypatch, one_file_bytes):
    import onnxruntime

    monkeypatch.setattr(models, "ONE_FILE_BYTES", one_file_bytes)
    fn = dense()
    moved = Path(shutil.move(dump(tmp_path / "dumps", fn, X), tmp_path / "moved"))
    paths = sorted(moved.glob("*.onnx"))
    assert [path.suffixes for path in paths] == [[".cpu", ".onnx"], [".cpu", ".optimized", ".onnx"]]
    assert len(list(moved.glob("*.data"))) == (0 if one_file_bytes else 2)
    for path in paths:
        session = onnxruntime.InferenceSession(onnx.load(path).SerializeToString())
        assert_close(session.run(None, {session.get_inputs()[0].name: X}), fn(X))
    assert max(path.stat().st_size for path in moved.glob("*.pbtxt")) < 10_000


def test_each_compilation_has_its_own_models(tmp_path):
    with bridged(dump_dir=tmp_path):
        fn = function(tf.tanh, tf.TensorSpec(None))
        fn(X), fn(X[0])
    ranks = [len(onnx.load(p).graph.input[0].type.tensor_type.shape.dim) for p in tmp_path.glob("*/*.optimized.onnx")]
    assert sorted(ranks) == [1, 2]


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32])
def test_constants_show_their_values(dtype):
    with tf.Graph().as_default() as graph:
        tf.constant(-1.5, dtype, name="scalar")
        tf.constant([0.25, -3.5, np.inf], dtype, name="few")
        tf.constant(np.full(5000, 2.5).astype(dtype.as_numpy_dtype), name="many")
        tf.constant(0.75, dtype, shape=[2, 3], name="filled")
        tf.constant(b"\xff\n# }" * 1000, name="text")
    original = graph.as_graph_def()
    text = pbtxt.text(original)
    assert f"{dtype.name}[3] 0.25, -3.5, inf\n" in text and f"elided: {dtype.name}[5000] 2.5, 2.5" in text
    assert "-1.5" in text and "0.75" in text and len(text) < 3000
    for before, after in zip(original.node, parsed(text).node, strict=True):
        assert (before == after) == (before.name not in ("many", "text"))


def test_any_name_survives_the_text_format():
    graph = GraphDef(node=[{"name": name, "op": "NoOp", "attr": {name: {"s": b"x" * 2000}}} for name in HOSTILE])
    assert [node.name for node in parsed(pbtxt.text(graph)).node] == HOSTILE


def test_any_name_stays_text_in_dot():
    graph = pygraphviz.AGraph(string=dot.text(hostile_picture()))
    assert (len(graph.nodes()), len(graph.edges())) == (2 * len(HOSTILE), len(HOSTILE))
    svg = graph.draw(format="svg", prog="dot").decode()
    assert "<script" not in svg and "<img" not in svg and r"\N \G &amp;lt; \<" in svg


def test_names_stay_out_of_paths(tmp_path):
    folder = dump(tmp_path / "dumps", lambda x: tf.tanh(x, name="../../../escaped"), X)
    assert "../../../escaped" in (folder / "0_input.pbtxt").read_text()
    (stages,) = folder.glob("tfbridge_cluster_*.cpu.stages")
    assert {path.parent for path in tmp_path.rglob("*") if path.is_file()} == {folder, folder.parent, stages}


def test_dot_nests_clusters_in_their_loop_and_branch(tmp_path):
    graph = pygraphviz.AGraph(str(dump(tmp_path, *loop_with_a_branch()) / "graph.dot"))
    (loop,) = graph.subgraphs()
    (branch,) = (each for each in loop.subgraphs() if each.graph_attr["label"].startswith("Branch"))
    assert loop.graph_attr["label"].startswith("Loop\\nsteps") and len(branch.subgraphs()) == 2
    assert all(node.attr["label"] not in ("", "\\N") for node in graph.nodes())  # No link made up a node.


def test_the_variables_of_a_session_are_listed(tmp_path):
    v1 = tf.compat.v1
    with bridged(dump_dir=tmp_path), tf.Graph().as_default(), v1.Session() as session:
        old, new = (v1.Variable([1.0, 2.0], name=name, use_resource=name == "new") for name in ("old", "new"))
        source = v1.Variable([3.0, 4.0], name="source", use_resource=False)
        session.run(v1.global_variables_initializer())
        session.run([v1.assign(old, source), new.assign_add(tf.tanh(source))])
    found = {
        each["name"]: (each["type"], each["use"]) for _, each in page_data(max(tmp_path.glob("graph_*")))["variables"]
    }
    assert found == {
        name: ("float32[2]", "read" if name == "source" else "assigned") for name in ("old", "new", "source")
    }


def test_a_loop_is_drawn_offloaded_or_not(tmp_path):
    lstm = tf.keras.layers.LSTM(4)
    x = X.reshape(2, 8, 32)
    lstm(x)
    assert 'label="Loop\\n' in (dump(tmp_path / "folded", lstm, x) / "graph.dot").read_text()
    loop = lambda x: tf.while_loop(lambda y: tf.reduce_sum(y) < 1e4, lambda y: [2 / tf.math.bessel_i0e(y)], [x])  # noqa: E731
    assert "NextIteration" in (dump(tmp_path / "kept", loop, X) / "graph.html").read_text()


@pytest.mark.parametrize(
    ("edge", "on_device", "leaves", "expected"),
    [
        (Edge("x", 1, (8, 64)), [False], False, ("shared", ["float32[8,64] · 2,048 B", "shared, no copy"])),
        (Edge("x", 1, (None, 64)), [True], False, ("copied", ["float32[?,64]", "copied to the device"])),
        (Edge("x", 14, (3,)), [True], True, ("copied", ["bfloat16[3] · 6 B", "copied from the device"])),
        (Edge("x", 1, None), [False, True], True, ("copied", ["float32[...]", "copied, if on a device"])),
        (Edge("w", 1, (2,), "variable", True), [True], False, ("once", ["float32[2] · 8 B", "compiled in once"])),
        (Edge("w", 1, (2,), "variable"), [True], False, ("copied", ["float32[2] · 8 B", "copied when changed"])),
        (Edge("w", 1, (), "variable", True), [False], False, ("shared", ["float32[] · 4 B", "shared, no copy"])),
    ],
)
def test_a_crossing_says_whether_it_copies(edge, on_device, leaves, expected):
    assert crossings.crossing([edge], on_device, leaves, not leaves) == expected


def test_a_deep_graph_with_long_links_is_laid_out_without_overlap():
    count, generator = 1500, np.random.default_rng(0)
    ends = {(max(box - int(generator.integers(1, 4)), 0), box) for box in range(1, count)}
    ends |= {(box, count - box) for box in range(1, count // 2, 3)}
    boxes = [Box(str(number), "plain", "", "") for number in range(count)]
    places = layout.lay_out(Picture(boxes, [Link(*pair, "data") for pair in ends])).places
    assert all(places[source][0] < places[target][0] for source, target in ends)
    ordered = sorted(places.values())
    assert len(ordered) == count
    assert all(a[0] != b[0] or b[1] - a[1] >= layout.BOX_WIDTH for a, b in itertools.pairwise(ordered))


def test_a_graph_that_is_left_alone_is_dumped_with_its_reason(tmp_path):
    with bridged(dump_dir=tmp_path, max_nodes=1):
        function(tf.tanh)(X)
    (folder,) = tmp_path.glob("graph_*")
    assert (folder / "0_input.pbtxt").exists() and "max_nodes" in (folder / "graph.html").read_text()


def test_a_process_with_the_same_id_gets_another_folder(tmp_path):
    """As in two containers that share a volume."""
    context = pipeline.make_context(tfbridge.api.effective_settings())
    for name in ("first", "second"):
        graph = GraphDef(node=[{"name": name, "op": "NoOp"}])
        dumps.write_graph(records.GraphRecord(number=7), [], graph, context, Settings(dump_dir=tmp_path))
    found = {path.parent.name: parsed(path.read_text()).node[0].name for path in tmp_path.glob("*/0_input.pbtxt")}
    assert found == {f"graph_{os.getpid()}_0007": "first", f"graph_{os.getpid()}_0007_2": "second"}


def run_with_one_warning(fn):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [function(fn)(X) for _ in range(2)]
    assert_close(results, [fn(X)] * 2)
    assert_offloaded()
    assert [cluster.engine for cluster in clusters()] == ["cpu", "cpu"]
    assert ["cannot write the dump" in str(w.message) for w in caught if w.category is logs.BridgeWarning] == [True]


def test_a_folder_that_goes_bad_stops_nothing(tmp_path, unwarned):
    with bridged(dump_dir=tmp_path / "dumps"):
        (tmp_path / "dumps").rmdir()
        (tmp_path / "dumps").write_text("a file")
        run_with_one_warning(dense())


def test_a_full_disk_leaves_no_half_written_model(tmp_path, unwarned, capfd):
    fn, limits = dense(), resource.getrlimit(resource.RLIMIT_FSIZE)
    with bridged(dump_dir=tmp_path):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            run_with_one_warning(fn)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.glob("*/graph.html")) and not list(tmp_path.glob("*/*.onnx*"))


@pytest.mark.parametrize("one_file_bytes", [models.ONE_FILE_BYTES, 0], ids=["one file", "weights beside"])
def test_a_disk_that_fills_under_ort_does_not_cost_the_backend(tmp_path, monkeypatch, unwarned, one_file_bytes):
    real_open = backends.Backend.open

    def open_on_a_full_disk(self, model, threads, optimized_path=None, profile=None):
        if optimized_path:
            (optimized_path if one_file_bytes else models.weights_path(optimized_path)).symlink_to("/dev/full")
        return real_open(self, model, threads, optimized_path, profile)

    monkeypatch.setattr(models, "ONE_FILE_BYTES", one_file_bytes)
    monkeypatch.setattr(backends.Backend, "open", open_on_a_full_disk)
    with bridged(dump_dir=tmp_path):
        run_with_one_warning(dense())
    assert len(list(tmp_path.glob("*/*.cpu.onnx"))) == 2 and not list(tmp_path.glob("*/*.optimized.*"))


def test_the_model_is_written_after_each_stage_that_changes_it(tmp_path):
    with bridged(dump_dir=tmp_path):
        fn = function(
            lambda x: tf.reshape(tf.tanh(x * 2 + 1) * x, [tf.shape(x)[0], 1, -1]), tf.TensorSpec([None, None])
        )
        for size in (2, 3, 4, 5):
            fn(np.ones((size, size + 1), np.float32))
    fixed, changing = sorted(tmp_path.glob("*/*.stages"))  # A third would mean that dumping tied a size down.
    for folder in (fixed, changing):
        first, *_, last = texts = [path.read_text() for path in sorted(folder.iterdir())]
        assert "Tanh" in first and "tfbridge." not in first and "tfbridge." in last
        assert len(set(texts)) == len(texts)
    assert "sizes(" in (changing / "00_translate_nodes.onnxtxt").read_text() and "sizes(" not in last
