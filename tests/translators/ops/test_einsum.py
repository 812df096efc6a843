import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from support.cases import Case, check, checking, complexes, floats, ints

R = tf.raw_ops


def einsum(equation, *shapes):
    inputs = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    return Case(R.Einsum, inputs=inputs, equation=equation, sums=10)


CASES = [
    einsum("abc,cde->abde", (2, 3, 4), (4, 2, 5)),
    einsum("aecd,abcd->acbe", (2, 3, 4, 5), (2, 6, 4, 5)),
    einsum("acbe,aecd->abcd", (2, 4, 6, 3), (2, 3, 4, 5)),
    einsum("abcd,cde->abe", (2, 3, 4, 5), (4, 5, 6)),
    einsum("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
    einsum("i...,i...->...", (3, 1), (3, 2, 4)),
    einsum("i,j->ij", (3,), (4,)),
    einsum("i,i->", (3,), (3,)),
    einsum("ij,j->i", (3, 2), (2,)),
    einsum(",->", (), ()),
    einsum("ii->", (3, 3)),
    einsum("ijii->ji", (2, 3, 2, 2)),
    einsum("ij->iji", (2, 3)),
    einsum("ij,jk->ik", (2, 0), (0, 3)),
    einsum("ij,jk->ik", (2, 1), (4, 3)),
    einsum("ij,jk->ik", (2, 4, 1), (4, 3)),
    einsum("...i->i", (2, 3)),
    einsum("...i,...i->...", (2, 3), (4, 3)),
    Case(R.Einsum, inputs=[np.float32([np.nan, np.inf])], equation="i->ii"),
    Case(R.Einsum, inputs=[ints(2, 3, high=2**31), ints(3, 4, high=2**31)], equation="ij,jk->k"),
    Case(R.Einsum, inputs=[complexes(2), complexes(2)], equation="i,i->", sums=1),
]
test_case = checking(CASES)


@given(st.data(), st.integers(1, 2), st.sampled_from([np.float32, np.float64, np.int32, np.int64]))
def test_any_equation(data, count, dtype):
    sizes = {label: data.draw(st.sampled_from([2, 3, 1, 4, 0])) for label in "abcd"}
    batches = data.draw(hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=2, max_side=3)).input_shapes
    subscripts, inputs = [], []
    for seed, batch in enumerate(batches):
        labels = data.draw(st.lists(st.sampled_from("abcd"), max_size=4))
        shape, at = [sizes[label] for label in labels], data.draw(st.integers(0, len(labels)))
        subscripts.append("".join([*labels[:at], "..." * bool(batch), *labels[at:]]))
        inputs.append(ints(*shape[:at], *batch, *shape[at:], dtype=dtype, low=-3, high=4, seed=seed))
    used = data.draw(st.permutations(sorted(set("".join(subscripts)) - {"."})))
    output = used[: data.draw(st.integers(0, len(used)))]
    output += output[:1] * data.draw(st.integers(0, 1))
    output.insert(data.draw(st.integers(0, len(output))), "..." * any(batches))
    check(Case(R.Einsum, inputs=inputs, equation=f"{','.join(subscripts)}->{''.join(output)}"))
