"""The table of converters."""

from compiler_ops.importers.core.table import Table

CONVERTERS = Table()
converts = CONVERTERS.converts
"""A converter takes the node's inputs, with None for one that is left out, and its attributes.

It returns a variable or a sequence of them, or `NotImplemented` to leave this use of the operator to
ONNX's function body. An operator of another domain is named as in "com.microsoft.QGemm".
"""
