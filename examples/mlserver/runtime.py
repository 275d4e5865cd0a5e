"""An MLServer runtime for a keras-lss export. It needs TensorFlow, and not keras-lss."""

import asyncio
import math
import re

import numpy as np
import tensorflow as tf
from mlserver import MLModel
from mlserver.errors import InferenceError
from mlserver.types import (
    InferenceRequest,
    InferenceResponse,
    MetadataTensor,
    RequestInput,
    ResponseOutput,
)
from mlserver.utils import get_model_uri

_DATATYPES = {tf.string: "BYTES", tf.int32: "INT32", tf.int64: "INT64", tf.bool: "BOOL"}


class CircuitSolver(MLModel):
    """Serves one signature: the one in `parameters.extra`, or else text if the export takes it.

    The V2 protocol makes every declared input required, so a model can declare only one.
    """

    async def load(self) -> bool:
        self._saved = tf.saved_model.load(await get_model_uri(self.settings))
        signatures = self._saved.signatures
        default = "solve_text" if "solve_text" in signatures else "serving_default"
        self._declared = signatures[self.settings.parameters.extra.get("signature", default)]
        self.inputs = _metadata(_inputs(self._declared))
        self.outputs = _metadata(self._declared.structured_outputs)
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        outputs = await asyncio.to_thread(self._solve, payload)  # Keep taking requests.
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)

    def _solve(self, payload: InferenceRequest) -> list[ResponseOutput]:
        given = sorted(item.name for item in payload.inputs)
        fitting = [
            each for each in self._saved.signatures.values() if sorted(_inputs(each)) == given
        ]
        if not fitting:
            raise InferenceError(f"send exactly the inputs {sorted(_inputs(self._declared))}")
        signature = fitting[0]
        specs, offered = _inputs(signature), signature.structured_outputs
        wanted = [output.name for output in payload.outputs or []] or sorted(offered)
        if unknown := [name for name in wanted if name not in offered]:
            raise InferenceError(
                f"there is no output {unknown[0]!r:.80}; these inputs give {sorted(offered)}"
            )
        inputs = {item.name: _decode(item, specs[item.name]) for item in payload.inputs}
        try:
            outputs = signature(**inputs)
        except tf.errors.InvalidArgumentError as error:
            cause = re.search(r"bad request: (.*)\]", error.message)
            raise InferenceError(cause[1] if cause else error.message) from None
        return [_encode(name, outputs[name]) for name in dict.fromkeys(wanted)]


def _inputs(signature: tf.types.experimental.ConcreteFunction) -> dict[str, tf.TensorSpec]:
    return signature.structured_input_signature[1]


def _metadata(specs: dict[str, tf.TensorSpec]) -> list[MetadataTensor]:
    return [
        MetadataTensor(
            name=name, datatype=_DATATYPES[spec.dtype], shape=[size or -1 for size in spec.shape]
        )
        for name, spec in sorted(specs.items())
    ]


def _decode(item: RequestInput, spec: tf.TensorSpec) -> tf.Tensor:
    """The protocol's data is flat, in row-major order, or else nested as its shape says."""
    is_text, shape = spec.dtype == tf.string, item.shape
    if is_text and shape[1:] == [1]:  # MLServer's own string codec sends a column.
        shape = shape[:1]
    typed = re.fullmatch("BYTES" if is_text else r"U?INT\d+", item.datatype)
    if not typed or min(shape, default=0) < 0 or not spec.shape.is_compatible_with(shape):
        raise InferenceError(
            f"`{item.name}` must be {_DATATYPES[spec.dtype]} of shape {spec.shape}, "
            "with every size given"
        )
    try:
        data = np.array(item.data.root, object, ndmin=1)
        if list(data.shape) not in (item.shape, [math.prod(shape)]):
            raise ValueError(f"its shape is {item.shape}, and that of its data {list(data.shape)}")
        if not set(map(type, data.ravel())) <= ({str, bytes} if is_text else {int}):
            raise TypeError(f"expected {'strings' if is_text else 'integers'}")
        if is_text:
            texts = [text.encode() if isinstance(text, str) else text for text in data.ravel()]
            return tf.constant(texts, tf.string)
        return tf.constant(np.array(data.tolist(), np.int32).reshape(shape))
    except (OverflowError, TypeError, ValueError) as error:
        raise InferenceError(f"`{item.name}` cannot be read: {error}") from None


def _encode(name: str, tensor: tf.Tensor) -> ResponseOutput:
    data = tensor.numpy().ravel().tolist()
    if tensor.dtype == tf.string:
        data = [text.decode() for text in data]
    return ResponseOutput(
        name=name, shape=list(tensor.shape), datatype=_DATATYPES[tensor.dtype], data=data
    )
