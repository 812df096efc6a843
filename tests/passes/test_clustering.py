"""The rules that clusters obey."""

import networkx as nx
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import tfbridge
from support.bridge import assert_close, assert_offloaded, bridged, clusters, compare, declined, function
from support.cases import floats, ints
from tfbridge import passes
from tfbridge.passes.clusters.contraction import Contraction
from tfbridge.translators import tuning
from tfbridge.translators.lookup import probe


def after(control, x):
    with tf.control_dependencies([control]):
        return x + 0.25


def cond(x, y):
    return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.sin(x) * y, lambda: tf.cond(y[0] > 0, lambda: x - y, lambda: y))


def loop(x, y):
    return tf.while_loop(lambda n, _: n < 2, lambda n, v: (n + 1, tf.cos(v) + y), [0, x])[1]


STEPS = {
    "add": lambda v, x, y: x + y,
    "mix": lambda v, x, y: tf.sin(x) * tf.cos(y),
    "unsupported": lambda v, x, y: tf.math.bessel_i0e(x),
    "check": lambda v, x, y: tf.debugging.check_numerics(x, "finite"),
    "control": lambda v, x, y: after(y, x),
    "cond": lambda v, x, y: cond(x, y),
    "loop": lambda v, x, y: loop(x, y),
    "read": lambda v, x, y: x * tf.cos(v),
    "assign": lambda v, x, y: v.assign(tf.sin(x)) - y,
    "increment": lambda v, x, y: v.assign_add(tf.cos(x)) - y,
    "branch_assigns": lambda v, x, y: tf.cond(y[1] > 0, lambda: v.assign_sub(x * 0.5) + 1, lambda: x * 0.5),
    "sized_by_data": lambda v, x, y: x + tf.reduce_sum(tf.boolean_mask(y, x > 0)),
    "computed_operand": lambda v, x, y: x + tf.reduce_sum(y[: tf.cast(x[0] > 0, tf.int32) + 1]),
}
programs = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), st.integers(1, 6), st.integers(1, 6)), min_size=3, max_size=14
)


@settings(max_examples=settings().max_examples * 2)
@given(programs, st.sampled_from([1, 3]))
def test_random_graphs_keep_their_answers(program, min_cluster_size):
    def run():
        variable = tf.Variable(floats(3, seed=9))

        def body(x, y):
            values = [x, y, tf.sin(x + y) * 2]
            for step, *back in program:
                values.append(STEPS[step](variable, *(values[-n % len(values)] for n in back)))
            return values[2::2], values[-1]

        f = function(body)
        return [f(floats(3, seed=seed), floats(3, seed=seed + 1)) for seed in range(3)], variable

    def no_cycle(graph, context):
        assert nx.is_directed_acyclic_graph(context.index(graph).dependencies)
        return graph

    expected = run()
    passes.PASSES.append(no_cycle)
    try:
        with bridged(min_cluster_size=min_cluster_size):
            assert_close(run(), expected)
            assert_offloaded(0)
    finally:
        passes.PASSES.remove(no_cycle)


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=30), st.randoms(use_true_random=False))
def test_contraction_refuses_exactly_the_merges_that_make_a_cycle(pairs, random):
    graph = nx.DiGraph((min(pair), max(pair)) for pair in pairs if pair[0] != pair[1])
    contraction = Contraction(graph.copy())
    for a, b in random.sample(list(graph.edges), len(graph.edges)):
        group = {node: contraction.group(node) for node in graph}
        merged = {node: group[a] if each == group[b] else each for node, each in group.items()}
        quotient = nx.DiGraph((merged[u], merged[v]) for u, v in graph.edges if merged[u] != merged[v])
        assert contraction.contract(a, b) == (group[a] != group[b] and nx.is_directed_acyclic_graph(quotient))


def test_a_path_through_tensorflow_splits_a_cluster():
    def program(x):
        y = tf.exp(x) + 1
        return tf.math.bessel_i0e(y) * y - 1

    assert compare(program, floats(3), share=0.5).clusters == 2


def test_work_on_weights_joins_the_cluster_that_uses_it():
    w = tf.Variable(floats(3, 3))
    assert compare(lambda x: tf.math.bessel_i0e(x * 2) @ tf.exp(w), floats(2, 3), share=0.5).clusters == 2
    assert ["Exp", "MatMul"] in [sorted(cluster.nodes.values()) for cluster in clusters()]


def test_an_untaken_branch_does_not_run():
    f = function(lambda x, i: tf.cond(i < 3, lambda: tf.gather(x * 2, i), lambda: tf.reduce_sum(x) + 1))
    with bridged():
        assert_close(
            [f(floats(3), tf.constant(i)) for i in (1, 9)], list(np.float32([floats(3)[1] * 2, floats(3).sum() + 1]))
        )
        assert_offloaded(0.4)


def test_operands_computed_from_shapes_do_not_split_a_cluster():
    def program(x):
        rows = tf.shape(x)[0]
        return tf.reshape(tf.exp(x), [rows * 2, -1])[: rows + 1] + 1

    with bridged():
        f = function(program, tf.TensorSpec([None, 4]))
        for rows in (2, 3, 5, 8):
            assert_close(f(floats(rows, 4)), program(floats(rows, 4)))
        assert_offloaded()
        assert (tfbridge.stats().clusters, tfbridge.stats().compilations) == (1, 2)


def test_operands_computed_from_data_are_inputs_that_may_change():
    def program(x, lengths):
        return tf.exp(x[: tf.reduce_max(lengths)]) * 2

    with bridged():
        f = function(program)
        for seed in range(12):
            lengths = ints(3, low=1, high=20, seed=seed)
            assert_close(f(floats(20), lengths), program(floats(20), lengths))
        assert_offloaded()
        assert max(cluster.compilations for cluster in clusters()) == 2


def test_a_control_edge_orders_the_cluster():
    v = tf.Variable(np.ones(3, np.float32))

    def program(x):
        with tf.control_dependencies([tf.debugging.assert_positive(x)]):
            return v.assign(x * 2) + 1

    with bridged(), pytest.raises(tf.errors.InvalidArgumentError):
        function(program)(-np.ones(3, np.float32))
    assert_close(v, np.ones(3, np.float32))
    assert tfbridge.stats().assignments == 1


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"min_cluster_size": 4}, "min_cluster_size"),
        ({"policy": "auto", "min_cluster_size": 2, "wrap_calls": False}, "gain too little"),
        ({"max_nodes": 3}, "max_nodes"),
    ],
)
def test_what_cannot_pay_is_left_alone(options, reason):
    with bridged(**options):
        assert_close(function(lambda x: tf.exp(x) + 1)(floats(3)), np.exp(floats(3)) + 1)
        assert (tfbridge.stats().graphs, tfbridge.stats().nodes_seen, tfbridge.stats().clusters) == (1, 2, 0)
        assert all(reason in text for _, _, text in declined())


def test_a_deep_graph_needs_no_recursion():
    def chain(x):
        for _ in range(800):
            x = tf.sin(x) + 0.5
        return x

    assert compare(chain, floats(3)).clusters == 1


def test_a_long_run_of_assignments_keeps_its_order_with_few_edges(monkeypatch):
    def run():
        state, others = tf.Variable(floats(3)), [tf.Variable(floats(3)) for _ in range(40)]

        def program(x):
            for other in others * 5:
                x = tf.sin(state.assign(x * 0.5) + other.assign(x + 1)) + x * 0.1
            with tf.control_dependencies([tf.debugging.check_numerics(x, "finite")]):
                return x, tf.gather(state, [0, 2])

        return function(program)(floats(3)), state, others

    def count_edges(graph, context):
        edges.append(sum(len(node.input) for node in graph.node))
        return graph

    expected, edges = run(), []
    monkeypatch.setattr("tfbridge.frontend.graphs.pipeline.PASSES", [count_edges, *passes.PASSES, count_edges])
    with bridged():
        assert_close(run(), expected)
        assert_offloaded(0.9)
        assert tfbridge.stats().assignments == 400
    assert edges[1] < 4 * edges[0]


def test_the_cost_estimate_keeps_only_what_may_win():
    def chain(x, steps=10):
        for _ in range(steps):
            x = tf.sin(x) * x
        return x

    states = [tf.Variable(floats(8, 8)) for _ in range(8)]
    with bridged(policy="auto", min_cluster_size=2, wrap_calls=False):
        for program, x, known, kept in [
            (chain, floats(8), True, 0),
            (lambda x: chain(x, 300), floats(8), True, 1),
            (chain, floats(1 << 20), True, 1),
            (chain, floats(8, 8), False, 0),
            (lambda x: x @ x @ x, floats(700, 700), True, 1),
            (lambda x: x @ x @ x, floats(8, 8), False, 1),
            (lambda x: [each.assign(each * 0.5 + x @ x @ x @ x @ x) for each in states], floats(8, 8), True, 0),
        ]:
            tfbridge.reset_stats()
            tfbridge.warm_up(function(program, tf.TensorSpec(x.shape if known else [None] * x.ndim)), x)
            assert tfbridge.stats().clusters == kept


def test_only_so_many_clusters_that_gain_nothing_are_compiled(monkeypatch):
    def chopped(x):
        for _ in range(6):
            x = tf.math.bessel_i0e(tf.sin(x) + x)
        return tf.tile(x[None], [4096, 64]) ** 3

    monkeypatch.setattr(tuning, "MOST_SMALL_CLUSTERS", 2)
    assert compare(chopped, floats(8), share=0).clusters == 3
    assert sum("has 2 such already" in reason for *_, reason in declined()) == 8


def test_a_kind_of_node_is_tried_once_for_all_graphs(monkeypatch):
    tried, check = [], probe.check
    monkeypatch.setattr(probe, "check", lambda node, *facts: tried.append(node.op) or check(node, *facts))
    for size in (1237, 1237, 1238):
        compare(lambda x: tf.sin(tf.sin(x) + x), floats(size))
    assert tried.count("Sin") == 2


def test_the_passes_index_a_graph_once_and_leave_it_intact(monkeypatch):
    seen = []

    def first(graph, context):
        seen.extend([graph, graph.SerializeToString(deterministic=True), context.index(graph).inputs])
        return graph

    def before_last(graph, context):
        seen.append(context.index(graph).inputs)
        return graph

    whole = [first, *passes.PASSES[:-1], before_last, passes.PASSES[-1]]
    monkeypatch.setattr("tfbridge.frontend.graphs.pipeline.PASSES", whole)
    compare(lambda x: tf.sin(x) + x, floats(3))
    graph, content, edges, later_edges = seen
    assert graph.SerializeToString(deterministic=True) == content and later_edges is edges
