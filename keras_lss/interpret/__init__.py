"""Look inside a latent model. Each analysis is a function that returns arrays."""

from keras_lss.interpret.activations import ablate, patch, run_with_cache, run_with_hooks
from keras_lss.interpret.dynamics import fault_recovery, first_fill, fit_line, state_drift
from keras_lss.interpret.tracing import Trace, trace, trace_array
from keras_lss.tasks.circuits.analyses.fourier import fourier_spectrum
from keras_lss.tasks.circuits.analyses.heads import (
    head_ablation,
    norm_amplification,
    relative_variance,
)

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
    "trace_array",
]
