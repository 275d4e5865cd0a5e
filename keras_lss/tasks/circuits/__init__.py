"""The paper's task: circuits, with their text, netlists, proof and analyses."""
