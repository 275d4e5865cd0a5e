from keras_lss.tasks.circuits.circuit import as_written, node_names, to_text

__all__ = ["as_written", "node_names", "to_text"]
