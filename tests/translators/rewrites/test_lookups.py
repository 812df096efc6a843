"""Only the rows that are looked up in a computed table are computed."""

import numpy as np
import pytest
import tensorflow as tf

from support.cases import floats
from support.structure import models

TABLE, IDS = np.abs(floats(2048, 8)), np.int32([3, 7, 3, 2047])
TABLE[7, :3] = np.nan, np.inf, -1


def in_branches(x, ids, other=lambda scaled, ids: tf.gather(scaled, ids[::-1]) + 1):
    scaled = tf.sqrt(x + 1e-7)
    return tf.cond(ids[0] > 5, lambda: other(scaled, ids), lambda: tf.gather(scaled, ids) * 2)


#: Each function, and whether it takes the root of the whole table.
CASES = {
    "plain": (lambda x, ids: tf.gather(3 / tf.sqrt(x + 1e-7), ids), False),
    "in branches": (in_branches, False),
    "a branch needs all": (lambda x, ids: in_branches(x, ids, lambda scaled, _: scaled[:4]), True),
    "another reader": (lambda x, ids: (lambda y: (tf.gather(y, ids), y))(tf.sqrt(x)), True),
    "a second tensor": (lambda x, ids: tf.gather(tf.sqrt(x) * floats(2048, 1), ids), True),
    "many rows": (lambda x, ids: tf.gather(tf.sqrt(x), tf.tile(ids, [512])), True),
}


@pytest.mark.parametrize("ids", [IDS, IDS[::-1]], ids=["else", "then"])
@pytest.mark.parametrize("name", CASES)
def test_the_lookup_comes_first(name, ids):
    fn, computes_all = CASES[name]
    graph = models(fn, TABLE, ids)[-1].graph
    rows = {info.name: info.type.tensor_type.shape.dim[:1] for info in (*graph.value_info, *graph.output)}
    roots = [rows[node.output[0]][0].dim_value for node in graph.node if node.op_type == "Sqrt"]
    assert (2048 in roots) == computes_all
