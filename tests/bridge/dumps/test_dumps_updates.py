"""What the pages and their index say once a graph has run."""

import json
import os
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from support.bridge import bridged, clusters, decide_call_races, decide_cluster_races
from support.dumps import HOSTILE, page_data
from tfbridge import events, records
from tfbridge.diagnostics.reports import summarize
from tfbridge.dumps import folder_name, index, outcomes, updates

X = np.ones((64, 256), np.float32)


def make_step():
    kernel = tf.Variable(tf.ones([256, 256]) / 256, name="dense/kernel")

    @tf.function(autograph=False)
    def predict_step(x):
        return tf.tanh(tf.tanh(x @ kernel) @ kernel) + 1

    return predict_step


def facts_of(folder):
    ((_, cluster),) = page_data(folder, "outcome")["clusters"]
    return dict(cluster["facts"])


@pytest.mark.parametrize(("backend_seconds", "winner"), [(1e-3, "cpu"), (1e-1, "tensorflow")])
def test_a_page_tells_who_won_once_settled_and_counts_calls_at_exit(tmp_path, monkeypatch, backend_seconds, winner):
    decide_cluster_races(monkeypatch, backend_seconds), decide_call_races(monkeypatch, backend_seconds)
    step = make_step()
    with bridged(dump_dir=tmp_path, policy="auto"):
        step(X)
        (folder,) = tmp_path.glob("graph_*_predict_step")
        picture = page_data(folder)
        assert [variable["name"] for _, variable in picture["variables"]] == ["dense/kernel"]
        assert page_data(folder, "outcome")["clusters"] == []
        tfbridge.warm_up(step, X)
        assert "in the last race" in facts_of(folder)["backend against TensorFlow"]
        for _ in range(3):
            step(X)
        events.exiting.announce()
        report = tfbridge.report()
    outcome, facts, (cluster,) = page_data(folder, "outcome"), facts_of(folder), report.clusters
    assert outcome["headline"].startswith("predict_step ") and "ended" in outcome["status"]
    assert facts["engine"].lower() == cluster.engine == winner
    if winner == "cpu":
        assert cluster.backend_runs and facts["calls in the backend"].startswith(f"{cluster.backend_runs}, at ")
    else:
        assert not cluster.backend_runs and "as slow" in facts["backend against TensorFlow"]
    assert page_data(folder) == picture and outcome["headline"] in (tmp_path / "index.html").read_text("utf-8")


def test_a_race_that_changes_nothing_writes_nothing_and_a_deleted_dump_stays_deleted(tmp_path, recwarn):
    with bridged(dump_dir=tmp_path / "dumps"):
        make_step()(X)
        (cluster,) = clusters()
        path = cluster.dump_folder / "graph.html"
        events.settled.announce(cluster)
        written = path.stat().st_ino, path.stat().st_mtime_ns
        events.settled.announce(cluster)
        assert (path.stat().st_ino, path.stat().st_mtime_ns) == written
        shutil.rmtree(tmp_path / "dumps")
        events.exiting.announce()
    assert not list(tmp_path.iterdir()) and not [each for each in recwarn if "dump" in str(each.message)]


@pytest.mark.parametrize(
    ("engine", "race_ms", "verdict", "against"),
    [
        ("cpu", (1.0, 2.5), "runs in cpu, 2.5× as fast · 4 calls", "2.5× as fast"),
        ("tensorflow", (3.0, 2.0), "runs in TensorFlow · 4 calls", "1.5× as slow"),
        ("tensorflow", (float("inf"), 2.0), "runs in TensorFlow · 4 calls", ""),
    ],
)
def test_a_verdict_names_the_winner(engine, race_ms, verdict, against):
    cluster = records.ClusterRecord("cluster", "cpu", engine=engine, race_ms=race_ms)
    cluster.past_counts.update(backend_runs=1, tensorflow_runs=3)
    outcome = outcomes.describe(summarize([records.GraphRecord(0, [cluster])], activity=True), "")
    ((_, found),) = outcome["clusters"]
    assert outcome["headline"].endswith("before TensorFlow took them back.") == (engine == "tensorflow")
    assert (found["verdict"], found["unused"]) == (verdict, engine == "tensorflow")
    assert dict(found["facts"]).get("backend against TensorFlow", "").partition(":")[0] == against


@pytest.mark.parametrize("function", [*HOSTILE, "../../up", "<lambda>", "x" * 1000, ""])
def test_any_function_name_gives_a_plain_folder_name(function):
    name = folder_name(records.GraphRecord(number=7, function=function))
    assert re.fullmatch(rf"graph_{os.getpid()}_0007(_\w{{1,60}})?", name, re.ASCII)


def add_entry(root, folder, function, nodes, started):
    (root / folder).mkdir()
    index.write_entry(root / folder, index.Entry(function, function, nodes, 0, 0, 1, started))


def test_the_index_has_every_run_and_the_largest_graph_first(tmp_path):
    add_entry(tmp_path, "graph_1_0000", "earlier", 900, 1.0)
    add_entry(tmp_path, "graph_1_0000_2", HOSTILE[0], 1, 2.0)
    add_entry(tmp_path, "graph_1_0001", "train_step", 500, 2.0)
    for number, text in enumerate(["{", "[]", json.dumps({"nodes": "many"})]):
        (tmp_path / f"graph_{number}").mkdir()
        (tmp_path / f"graph_{number}" / "summary.json").write_text(text)
    index.write(tmp_path)
    text = (tmp_path / "index.html").read_text("utf-8")
    assert re.findall('href="(.*?)/graph.html"', text) == ["graph_1_0001", "graph_1_0000_2", "graph_1_0000"]
    assert "<script" not in text


def test_an_index_of_the_users_own_is_left_alone(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    add_entry(tmp_path, "graph_1_0000", "train_step", 1, 1.0)
    index.write(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"
    assert "train_step" in (tmp_path / "tfbridge_index.html").read_text("utf-8")


def test_the_index_sorts_by_time_names_the_run_and_tells_namesakes_apart(tmp_path):
    for folder, arguments, seconds in (("graph_1_0000", "x: int32[]", 1.0), ("graph_1_0001", "x: bool[]", 2.0)):
        (tmp_path / folder).mkdir()
        entry = index.Entry("step", "", round(9 / seconds), 0, 0, 1, 1.0, "python <train>.py", arguments, seconds)
        index.write_entry(tmp_path / folder, entry)
    index.write(tmp_path)
    text = (tmp_path / "index.html").read_text("utf-8")
    assert re.findall(r'">(step .*?)</a><small>(.*?)<', text) == [
        ("step (2 of 2)", "x: bool[]"),
        ("step (1 of 2)", "x: int32[]"),
    ]
    assert text.count("python &lt;train&gt;.py") == 1


def test_a_running_program_s_page_catches_up_only_after_new_calls(tmp_path):
    with bridged(dump_dir=tmp_path):
        step = make_step()
        step(X), step(X)
        updates.catch_up()
        (path,) = tmp_path.glob("*/graph.html")
        assert facts_of(path.parent)["calls in the backend"].startswith("2, at ")
        written = path.stat().st_ino
        updates.catch_up()
        assert path.stat().st_ino == written and "x: float32[64,256]" in (tmp_path / "index.html").read_text("utf-8")
