"""What differs between JAX and TensorFlow. Importing this imports Keras."""

from typing import Any, TypeAlias

import keras

Tensor: TypeAlias = Any

JAX = keras.backend.backend() == "jax"
