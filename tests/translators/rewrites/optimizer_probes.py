"""Small ONNX graphs that tempt ORT's optimizers, to be run with and without them. This file needs no TensorFlow."""

import re

import numpy as np
import onnx
import onnxruntime

_SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e30, -1e30, -30])


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def spiked(*shape):
    """Noise with a few special numbers, far apart."""
    x = noise(*shape)
    x.flat[np.linspace(0, x.size - 1, len(_SPECIAL)).astype(int)] = _SPECIAL
    return x


def ints(*items):
    return np.int64(items)


def probe(nodes, **arrays):
    """Arrays whose names start with x are inputs, the others constants. Values whose names start with y are results."""
    return nodes, {name: np.asarray(array) for name, array in arrays.items()}


f32 = np.float32
MATRICES = {"x": noise(4, 4), "w": noise(4, 4) * 2, "x2": noise(4, 4).T * 3}
IMAGE = {"x": spiked(1, 16, 6, 6), "w": noise(16, 16, 1, 1), "c": noise(16)}
CONSTANTS = {"one": f32(1), "half": f32(0.5), "zero": f32(0), "six": f32(6)}

#: By the optimizer that gets each wrong, in some release.
UNSAFE = {
    "NoopElimination": probe("a = Relu(x) b = Add(a, c) y = Log(b)", x=np.zeros(2), c=1e-100),
    "Pad_Fusion": probe(
        "b = Neg(x) a = Pad(b, p) y = MaxPool<kernel_shape=[3,3], pads=[0,0,0,0]>(a)", x=noise(1, 1, 3, 3) + 9,
        p=ints(0, 0, 1, 1, 0, 0, 1, 1),
    ),
    "DivMulFusion": probe("a = Div(c, x) b = Mul(a, x2) y = Neg(b)", c=np.int32(1), x=np.int32([2]), x2=np.int32([6])),
    "ConvAddActivationFusion": probe(
        "y2 = Conv(x, x2, c) a = Conv(x, x3, c) y = Add(y2, a)", x2=IMAGE["w"], x3=IMAGE["w"] / 2, **IMAGE
    ),
    "GemmTransposeFusion": probe(
        "y2 = Transpose<perm=[1,0]>(x) u = Transpose<perm=[1,0]>(x2) y = Gemm(y2, u, w)", **MATRICES
    ),
    "ConvAddFusion": probe(
        "a = Conv(x, w, c) b = Add(a, d) y = Neg(b)", x=noise(1, 1, 3, 3), w=noise(1, 1, 1, 1), c=f32([1e9]),
        d=f32([[[-1e9]]]),
    ),
    "ConvMulFusion": probe(
        "a = Conv(x, w) b = Mul(a, d) y = Neg(b)", x=noise(1, 8, 3, 3), w=noise(1, 8, 1, 1), d=f32([[[np.inf]]])
    ),
    "ConvBNFusion": probe(
        "a = Conv(x, w, c) b = BatchNormalization<epsilon=0.0>(a, u, z, c, u) y = Neg(b)", x=noise(1, 1, 3, 3),
        w=noise(1, 1, 1, 1), c=f32([1e9]), u=f32([1]), z=f32([0]),
    ),
    "MatMulScaleFusion": probe("a = Div(x, zero) y = MatMul(a, x2)", **MATRICES, **CONSTANTS),
    "GeluFusion": probe(
        "a = Div(x, r) b = Erf(a) c = Add(b, near) d = Mul(x, c) y = Mul(d, half)", x=f32([-6000, -6]), r=f32(2**0.5),
        near=f32(1 + 8e-6), **CONSTANTS,
    ),
    "FuseReluClip": probe("a = Relu(x) y = Clip(a, low, high)", x=noise(3, dtype=float), low=-0.1, high=0.7),
    "LayerNormFusion": probe(
        "m = ReduceMean(x, last) d = Sub(x, m) p = Pow(d, four) v = ReduceMean(p, last) e = Add(v, half) r = Sqrt(e)"
        " n = Div(d, r) s = Mul(n, g) y = Add(s, g)", x=noise(2, 3, 8), g=noise(8), last=ints(-1), four=f32(4),
        **CONSTANTS,
    ),
    "SkipLayerNormFusion": probe(
        "a = Add(x, x2) y = LayerNormalization(a, g, g)", x=noise(2, 3, 8), x2=np.full([2, 3, 8], 3000, f32), g=noise(8)
    ),
    "GatherToSliceFusion": probe(
        "r = Range(start, x2, step) y = Gather(x, r)", x=noise(3), x2=np.int64(5), start=np.int64(0), step=np.int64(1)
    ),
}  # fmt: skip

_ACTIVATIONS = {
    "Relu": "Relu(a)",
    "Clip": "Clip(a, zero, six)",
    "floor": "Clip(a, lowest, inf)",
    "LeakyRelu": "LeakyRelu<alpha=0.3>(a)",
    "HardSigmoid": "HardSigmoid<alpha=0.25, beta=0.5>(a)",
    "Tanh": "Tanh(a)",
    "Elu": "Elu(a)",
    "Selu": "Selu(a)",
    "Softplus": "Softplus(a)",
    "Softsign": "Softsign(a)",
    "Gelu": "Gelu(a)",
    "tanh Gelu": 'Gelu<approximate="tanh">(a)',
    "SiLU": "Mul(a, s) s = Sigmoid(a)",
    "hard swish": "Mul(a, s) s = HardSigmoid<alpha=0.16666667, beta=0.5>(a)",
    "other swish": "Mul(a, s) s = HardSigmoid<alpha=0.16667, beta=0.6>(a)",
}
_LIMITS = {"lowest": np.finfo(f32).min, "inf": f32(np.inf), **CONSTANTS}
_LAYERS = {
    "blocked Conv": probe("a = Conv(x, w, c)", **IMAGE),
    "depthwise Conv": probe("a = Conv<group=16>(x, w, c)", **{**IMAGE, "w": noise(16, 1, 1, 1)}),
    "plain Conv": probe("a = Conv(x, w, c)", x=spiked(1, 3, 40), w=noise(5, 3, 1), c=noise(5)),
    "Conv and sum": probe("b = Conv(x, w, c) d = Conv(x, v) a = Add(b, d)", **IMAGE, v=noise(16, 16, 1, 1) / 2),
    "plain Conv and sum": probe("b = Conv(x, x2, c) a = Add(b, x)", x2=IMAGE["w"], **IMAGE),
    "Gemm": probe("a = Gemm(x, w, c)", x=spiked(20, 3), w=noise(3, 5), c=noise(5)),
    "bias": probe("a = Add(x, c)", x=spiked(20, 5), c=noise(5)),
}
_CASTS = {"half": 10, "bfloat": 16, "float": 1, "double": 11, "int8": 3, "uint8": 2, "int32": 6, "int64": 7, "bool": 9}
_NUMBERS = {
    1: f32([0, 0.3, 1.00048840, 100.7]),
    11: np.float64([0, 0.3, 1 + 2**-11 + 2**-40, 100.7]),
    7: ints(0, -1, 2**24 + 1, 2**32, 300),
    6: np.int32([0, -1, 2**24 + 1, 256, 2049]),
}

#: Those of the optimizers that stay on.
SAFE = {
    **{
        f"{layer}, {name}": probe(f"{nodes} y = {formula}", **arrays, **_LIMITS)
        for layer, (nodes, arrays) in _LAYERS.items()
        for name, formula in _ACTIVATIONS.items()
    },
    **{
        f"cast {x.dtype} to {name} to {last}": probe(f"a = Cast<to={to}>(x) b = Cast<to={last}>(a) y = Neg(b)", x=x)
        for source, x in _NUMBERS.items()
        for name, to in _CASTS.items()
        for last in dict.fromkeys([source, 11, 7])
        if not (x.dtype.kind == "i" and name == "half" and last != 11)  # Infinity has no integer.
    },
    "transposed addend": probe("t = Transpose<perm=[1,0]>(x2) y = Gemm(x, w, t)", **MATRICES),
    "transposed twice": probe("t = Transpose<perm=[1,0]>(x) y = Gemm(t, t, x2)", **MATRICES),
    "shared transpose": probe(
        "t = Transpose<perm=[1,0]>(x) u = Transpose<perm=[1,0]>(x2) y = Gemm(t, u, w) y2 = Neg(t)", **MATRICES
    ),
    "transposed product": probe(
        "t = Transpose<perm=[1,0]>(x) a = Gemm(t, x2) y = Transpose<perm=[1,0]>(a)", **MATRICES
    ),
    "Gemm and Sum": probe("a = Gemm(x, w) y = Sum(x2, a)", **MATRICES),
    "product added to itself": probe("a = MatMul(x, w) y = Add(a, a)", **MATRICES),
    "product widened": probe("a = MatMul(x, w) y = Add(a, x2)", x=noise(1, 4), w=noise(4, 4), x2=noise(3, 4)),
    "product and a column": probe("a = MatMul(x, w) y = Add(a, x2)", x=noise(2, 3, 4), w=noise(4, 1), x2=noise(3)),
    "product and a mask": probe("a = MatMul(x, w) y = Add(a, c)", **MATRICES, c=f32([0, -np.inf, -1e9, np.nan])),
    **{
        f"batches transposed by {perm}, {side}, {other}": probe(
            f"t = Transpose<perm={perm}>(x) y = MatMul({side})", x=noise(*[3] * len(perm)), x2=noise(*other) * 2
        )
        for perm in ([1, 0], [0, 2, 1], [1, 0, 2], [1, 2, 0], [1, 2, 0, 3], [1, 2, 3, 0], [0, 1, 3, 2])
        for side in ("t, x2", "x2, t")
        for other in ([3, 3], [1, 3, 3], [3, 3, 3], [3, 1, 3, 3], [3, 3, 3, 3])
    },
    "scaled product of a transpose": probe(
        "t = Transpose<perm=[1,0]>(x) y = com.microsoft.FusedMatMul<alpha=0.5>(t, x2)", **MATRICES
    ),
    "cast between a transpose and a product": probe(
        "t = Transpose<perm=[1,0]>(x) c = Cast<to=1>(t) y = MatMul(c, w)", x=noise(4, 4, dtype=float), w=noise(4, 4)
    ),
    "blocked convolution as a result": probe("y2 = Conv(x, w, c) a = Conv(x, w) b = Add(y2, a) y = Relu(b)", **IMAGE),
    "convolution added to itself": probe("a = Conv(x, w, c) y = Add(a, a)", **IMAGE),
    **{
        f"blocked {op} by {shape}": probe(f"a = Conv(x, w) b = Conv(x2, w) y = {op}(a, b)", x2=noise(*shape), **IMAGE)
        for op in ("Add", "Mul")
        for shape in ([1, 16, 1, 1], [1, 16, 6, 1], [2, 16, 6, 6])
    },
    "blocked scale": probe("a = Conv(x, w) b = Relu(a) y = Mul(b, s)", **IMAGE, s=spiked(16, 1, 1)),
    "blocked batch norm": probe(
        "a = Conv(x, w) b = Relu(a) y = BatchNormalization<epsilon=0.0>(b, c, c, z, u)", **IMAGE, z=np.zeros(16, f32),
        u=np.ones(16, f32),
    ),
    **{
        f"blocked {pool}": probe(f"a = Conv(x, w) y = {pool}(a)", x=noise(1, 16, 6, 6) - 3, w=np.abs(IMAGE["w"]))
        for pool in (
            "GlobalAveragePool",
            "MaxPool<kernel_shape=[3,3], pads=[0,1,2,1], strides=[2,2]>",
            "AveragePool<kernel_shape=[3,3], pads=[0,1,2,1], strides=[2,2], count_include_pad=0>",
            "AveragePool<kernel_shape=[3,2], pads=[1,1,1,0], count_include_pad=1>",
        )
    },
    **{
        f"blocked resize, {mode}, {place}": probe(
            f'a = Conv(x, w) y = Resize<mode="{mode}", coordinate_transformation_mode="{place}", nearest_mode="floor">'
            "(a, , s)", x=noise(1, 16, 6, 6), w=IMAGE["w"], s=f32([1, 1, 2, 4]),
        )
        for mode in ("nearest", "linear")
        for place in ("asymmetric", "half_pixel", "align_corners")
    },
    **{
        f"transpose through {step}": probe(
            f"t = Transpose<perm=[1,2,0]>(x) a = {step} y = Transpose<perm=[2,0,1]>(a)", x=noise(2, 3, 4),
            p=ints(0, 2, 1, 1, 0, 0), r=ints(2, 1, 3), last=ints(-1), far=ints(-9), s=ints(3, 1, 8), c=noise(4, 1),
        )
        for step in (
            "Softmax<axis=2>(t)", "LogSoftmax<axis=2>(t)", "Pad(t, p)", 'Pad<mode="reflect">(t, p)', "Tile(t, r)",
            "Slice(t, last, far, last, last)", "ReduceSum(t, last)", "ArgMax<axis=1>(t)", "Reshape(t, s)", "Add(t, c)",
            "Concat<axis=-1>(t, t)",
        )
    },
    "empty reshape": probe(
        "a = Reshape<allowzero=1>(x, s) b = Reshape<allowzero=1>(a, t) y = Neg(b)", x=noise(0, 3), s=ints(3, 0),
        t=ints(2, 0, 4),
    ),
    "reshape by two sizes": probe(
        "s = Concat<axis=0>(x2, c, x3) y = Reshape(x, s)", x=noise(2, 3, 4), x2=ints(4), c=ints(3), x3=ints(2)
    ),
    "expand to a higher rank": probe("a = Expand(x, s) y = Neg(a)", x=noise(3), s=ints(1, 3)),
    "whole slice backwards": probe(
        "a = Slice(x, last, far, last, last) y = Neg(a)", x=noise(3), last=ints(-1), far=ints(-4)
    ),
    "slice by steps": probe("a = Slice(x, z, end, z, s) y = Neg(a)", x=noise(5), z=ints(0), end=ints(5), s=ints(2)),
    "zeros of two signs": probe("y = Div(x, a) y2 = Div(x, b)", x=noise(2), a=f32(0), b=f32(-0.0)),
    "operands swapped": probe("a = Sub(x, x2) b = Sub(x2, x) y = Max(a, b)", **MATRICES),
    "attributes differ": probe("a = LeakyRelu<alpha=0.1>(x) b = LeakyRelu<alpha=0.2>(x) y = Sub(a, b)", **MATRICES),
    "constant arithmetic": probe("a = Log(c) b = Div(a, c) y = Add(x, b)", x=noise(8), c=_SPECIAL),
    **{
        f"pixels to channels, {size}": probe(
            " ".join(f"p{i} = Slice(x, s{i}, end, axes, steps)" for i in range(4))
            + " y = Concat<axis=1>(p0, p2, p1, p3)",
            x=noise(1, 2, size, size), end=ints(4, 4), axes=ints(2, 3), steps=ints(2, 2),
            **{f"s{i}": ints(i // 2, i % 2) for i in range(4)},
        )
        for size in (4, 5)
    },
}  # fmt: skip


def run(case, disabled=None):
    """The results, or None if ORT fails. Without a list of optimizers to disable, all are."""
    nodes, arrays = case
    graph = onnx.parser.parse_graph(f"probe () => () {{ {nodes} }}")
    used = {name for node in graph.node for name in node.input}
    feeds = {name: array for name, array in arrays.items() if name.startswith("x") and name in used}
    for name, array in feeds.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
    for name in sorted(used.intersection(arrays).difference(feeds)):
        graph.initializer.append(onnx.numpy_helper.from_array(arrays[name], name))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in re.findall(r"\b(y\d?) =", nodes))
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    if disabled is None:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    else:
        options.add_session_config_entry("optimization.disable_specified_optimizers", ";".join(disabled))
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets)
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, enable_fallback=0).run(None, feeds)
    except Exception:  # ORT's errors have no common class.
        return None


def agree(actual, expected):
    if actual is None or expected is None:
        return actual is expected
    return all(
        a.shape == e.shape and np.allclose(a, e, rtol=2e-5, atol=1e-5, equal_nan=True)
        for a, e in zip(actual, expected, strict=True)
    )
