"""Agreement with others' idea of convolution: SciPy's and ONNX's."""

import importlib

import numpy as np
import pytest
import reference
import scipy.signal
from support import noise

import pyconv


@pytest.mark.parametrize("kernel", [(3, 3), (4, 2), (1, 9), (6, 7)])
@pytest.mark.parametrize("mode", ["valid", "same", "full"])
def test_scipy_correlate2d(kernel, mode):
    image, w = noise((31, 37), np.float64), noise(kernel, np.float64)
    want = scipy.signal.correlate2d(image, w, mode)
    reference.assert_close(pyconv.conv(image, w, padding=mode), want)


def test_the_reference_agrees_with_scipy_and_its_passes_are_adjoint():
    x, w = noise((1, 3, 9, 11), np.float64), noise((1, 3, 3, 4), np.float64)
    want = scipy.signal.correlate(x[0], w[0], "valid", "direct")
    reference.assert_close(reference.conv(x, w)[0], want)

    options = {"stride": (2, 3), "dilation": (2, 1), "padding": [(1, 2), 3], "groups": 3}
    w = noise((6, 1, 3, 4), np.float64)
    y = reference.conv(x, w, **options)
    dy = noise(y.shape, np.float64)
    dx = reference.conv_backward_data(dy, w, x.shape, **options)
    dw = reference.conv_backward_weight(x, dy, w.shape, **options)
    assert [np.vdot(x, dx), np.vdot(w, dw)] == pytest.approx([np.vdot(y, dy)] * 2, rel=1e-12)


def onnx_options(attributes, x, w):
    rank = x.ndim - 2
    pads = attributes.pop("pads", [0] * 2 * rank)
    named = {b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower", b"VALID": "valid"}
    explicit = list(zip(pads[:rank], pads[rank:], strict=True))
    options = {
        "padding": named.get(attributes.pop("auto_pad", None), explicit),
        "stride": attributes.pop("strides", 1),
        "dilation": attributes.pop("dilations", 1),
        "groups": attributes.pop("group", 1),
    }
    if "output_padding" in attributes:
        options["output_padding"] = attributes.pop("output_padding")
    if "output_shape" in attributes:
        reach = (np.array(w.shape[2:]) - 1) * options["dilation"] + 1
        unpadded = (np.array(x.shape[2:]) - 1) * options["stride"] + reach
        options["output_padding"] = attributes.pop("output_shape") - unpadded
    attributes.pop("kernel_shape", None)
    assert not attributes
    return options


@pytest.mark.parametrize(
    ("operator", "function"), [("Conv", pyconv.conv), ("ConvTranspose", pyconv.conv_transpose)]
)
def test_onnx_node_tests(operator, function):
    onnx = pytest.importorskip("onnx", reason="the node tests come with the onnx package")
    # Importing a module registers its cases; collect_testcases would build every operator's.
    importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}")
    registered = importlib.import_module("onnx.backend.test.case.node")._NodeTestCases
    cases = [case for case in registered if case.model.graph.node[0].op_type == operator]
    assert len(cases) >= 6
    for case in cases:
        (node,) = case.model.graph.node
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        ((inputs, (want,)),) = case.data_sets
        got = function(*inputs, **onnx_options(attributes, *inputs[:2]))
        np.testing.assert_allclose(got, want, case.rtol, case.atol, err_msg=case.name, strict=True)
