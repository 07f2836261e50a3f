"""Small ONNX models, written in ONNX's own text, and ONNX Runtime's results for them."""

import numpy as np
import onnx
import onnxruntime

import compiler_ops as co

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def model_of(text, opset=21, **weights):
    imports = f'"": {opset}, "com.microsoft": 1, "local": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> {text}")
    model.graph.initializer.extend(
        x if isinstance(x, onnx.TensorProto) else onnx.numpy_helper.from_array(np.asarray(x), name)
        for name, x in weights.items()
    )
    return model


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_agrees(model, *calls, atol=1e-5):
    """One compile must serve every call."""
    executable, session = co.load_onnx_model(model).compile(), session_of(model)
    for inputs in calls:
        results = zip(
            model.graph.output, executable(**inputs), session.run(None, inputs), strict=True
        )
        for y, found, expected in results:
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype), y.name
            np.testing.assert_allclose(found.astype(float), expected, atol=atol, err_msg=y.name)
    return executable
