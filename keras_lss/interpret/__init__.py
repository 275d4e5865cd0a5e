"""Look inside a latent model. Each analysis is a function that returns arrays."""

from keras_lss.interpret.activations import ablate, patch, run_with_cache, run_with_hooks
from keras_lss.interpret.circuits import (
    fourier_spectrum,
    head_ablation,
    norm_amplification,
    relative_variance,
)
from keras_lss.interpret.dynamics import fault_recovery, first_fill, fit_line, state_drift
from keras_lss.interpret.tracing import Trace, trace

__all__ = [
    "Trace",
    "ablate",
    "fault_recovery",
    "first_fill",
    "fit_line",
    "fourier_spectrum",
    "head_ablation",
    "norm_amplification",
    "patch",
    "relative_variance",
    "run_with_cache",
    "run_with_hooks",
    "state_drift",
    "trace",
]
