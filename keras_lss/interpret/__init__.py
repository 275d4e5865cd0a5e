"""Look inside a latent model. Each analysis is a function that returns arrays."""

from keras_lss.interpret.activations import ablate, patch, run_with_cache, run_with_hooks
from keras_lss.interpret.circuits.fourier import fourier_spectrum
from keras_lss.interpret.circuits.heads import head_ablation, norm_amplification, relative_variance
from keras_lss.interpret.circuits.tracing import Trace, trace
from keras_lss.interpret.drift import state_drift
from keras_lss.interpret.filling import first_fill, fit_line
from keras_lss.interpret.repair import fault_recovery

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
