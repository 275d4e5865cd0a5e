"""An MLServer runtime for a keras-lss export. It needs TensorFlow, and not keras-lss."""

import asyncio
import re

import numpy as np
import tensorflow as tf
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.errors import InferenceError
from mlserver.types import InferenceRequest, InferenceResponse, RequestInput, ResponseOutput
from mlserver.utils import get_model_uri


class CircuitSolver(MLModel):
    """Sends an input named `circuit` to `solve_text`, and the arrays to `serving_default`."""

    async def load(self) -> bool:
        self._saved = tf.saved_model.load(await get_model_uri(self.settings))
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        inputs = {item.name: _decode(item) for item in payload.inputs}
        signature = self._saved.signatures[
            "solve_text" if "circuit" in inputs else "serving_default"
        ]
        specs = signature.structured_input_signature[1]
        if inputs.keys() != specs.keys():
            raise InferenceError("send either `circuit`, or `literals`, `operands` and `operators`")
        for name, spec in specs.items():
            if not spec.is_compatible_with(inputs[name]):
                raise InferenceError(f"`{name}` must be {spec.dtype.name} of shape {spec.shape}")
        try:
            outputs = await asyncio.to_thread(signature, **inputs)  # Keep taking requests.
        except tf.errors.InvalidArgumentError as error:
            cause = re.search(r"bad request: (.*)\]", error.message)
            raise InferenceError(cause[1] if cause else error.message) from None
        return InferenceResponse(
            model_name=self.name,
            outputs=[_encode(name, tensor.numpy()) for name, tensor in sorted(outputs.items())],
        )


def _decode(item: RequestInput) -> tf.Tensor:
    try:
        if item.datatype == "BYTES":
            return tf.constant(list(item.data), tf.string)
        if not all(type(number) is int for number in item.data):
            raise TypeError("expected a flat list of integers")
        return tf.constant(np.array(list(item.data), np.int32).reshape(item.shape))
    except (OverflowError, TypeError, ValueError) as error:
        raise InferenceError(f"`{item.name}` cannot be read: {error}") from None


def _encode(name: str, array: np.ndarray) -> ResponseOutput:
    if array.dtype == object:
        strings = [text.decode() for text in array.ravel()]
        return ResponseOutput(name=name, shape=list(array.shape), datatype="BYTES", data=strings)
    output = NumpyCodec.encode_output(name, array)
    output.shape = list(array.shape)  # The codec would make a column of a vector.
    return output
