"""float16 and int8, on a chain of convolutions whose exact outputs onnxruntime gives."""

import numpy as np
import openvino  # whose telemetry conftest.py has turned off
import pytest
from onnx import TensorProto, numpy_helper, parser

from ssd_jax.export import onnx
from ssd_jax.export.onnx.builder import model_of

WIDTH = 64


def network(outlier=1.0):
    """One channel of the map `c` is `outlier` times larger, and its reader undoes that."""
    graph = parser.parse_graph(f"""
        net (float[1, 12, 12, 3] pixels) => (float[1, 144, {WIDTH}] logits)
        <int64[3] rows = {{1, 144, {WIDTH}}}>
        {{
            x = Transpose<perm = [0, 3, 1, 2]>(pixels)
            a = Conv(x, first)
            a_relu = Relu(a)
            b = Conv<group = {WIDTH}, pads = [1, 1, 1, 1]>(a_relu, depthwise)
            b_relu = Relu(b)
            c = Conv(b_relu, up)
            d = Conv(c, down)
            squares = Mul(d, d)
            sizes = Sqrt(squares)
            e = Conv(sizes, last)
            y = Transpose<perm = [0, 2, 3, 1]>(e)
            logits = Reshape(y, rows)
        }}
    """)
    rng, dense = np.random.default_rng(0), (WIDTH, WIDTH, 1, 1)
    shapes = {"first": (WIDTH, 3, 1, 1), "depthwise": (WIDTH, 1, 3, 3)}
    shapes |= {"up": dense, "down": dense, "last": dense}
    kernels = {n: rng.normal(size=s) * 3 * np.prod(s[1:]) ** -0.5 for n, s in shapes.items()}
    kernels["up"][0] *= outlier
    kernels["down"][:, 0] /= outlier
    for name, kernel in kernels.items():
        graph.initializer.append(numpy_helper.from_array(np.float32(kernel), name))
    return model_of(graph)


def pictures(seed, count):
    return list(np.random.default_rng(seed).uniform(0, 255, (count, 1, 12, 12, 3)).astype("f4"))


def in_onnxruntime(model):
    run = onnx.load(model.SerializeToString())
    return lambda pixels: run(pixels)["logits"]


def in_openvino(model):
    core = openvino.Core()
    read = core.read_model(model.SerializeToString())
    run = core.compile_model(read, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda pixels: run(pixels)[0]


def errors(model, exact, runtime=in_onnxruntime):
    """On other pictures than those of calibration, in deviations of the exact outputs."""
    found, wanted = (
        np.concatenate([*map(run, pictures(1, 20))])
        for run in (runtime(model), in_onnxruntime(exact))
    )
    return (found - wanted) / wanted.std(axis=(0, 1)).mean()


def rounded_maps(model):
    return {n.output[0].split("/")[0] for n in model.graph.node if n.op_type == "QuantizeLinear"}


@pytest.mark.parametrize("runtime", [in_onnxruntime, in_openvino])
def test_float16_halves_the_kernels_and_squares_in_float32(runtime):
    half = onnx.halved(network())
    assert {t.data_type for t in half.graph.initializer if len(t.dims) == 4} == {
        TensorProto.FLOAT16
    }
    (square,) = (node for node in half.graph.node if node.op_type == "Mul")
    (cast,) = (node for node in half.graph.node if node.output[0] == square.input[0])
    assert (cast.op_type, cast.attribute[0].i) == ("Cast", TensorProto.FLOAT)
    assert errors(half, network(), runtime).std() < 0.003


@pytest.mark.parametrize("runtime", [in_onnxruntime, in_openvino])
def test_int8_computes_in_integers_between_the_first_and_the_last_convolution(runtime):
    small = onnx.quantized(network(), pictures(0, 20))
    assert rounded_maps(small) == {"a_relu", "b_relu", "c", "d"}
    assert {t.data_type for t in small.graph.initializer if len(t.dims) == 4} == {TensorProto.INT8}
    assert errors(small, network(), runtime).std() < 0.07


def test_int8_shifts_no_channel():
    shifts = errors(onnx.quantized(network(), pictures(0, 20)), network()).mean(axis=(0, 1))
    assert np.abs(shifts).mean() < 0.005


def test_a_map_with_one_huge_channel_stays_in_floats():
    small = onnx.quantized(network(outlier=100), pictures(0, 20))
    assert rounded_maps(small) == {"a_relu", "b_relu"}
    assert errors(small, network(outlier=100)).std() < 0.07
