"""An export as TensorFlow Serving loads it: a graph in a session, with no Python objects."""

import tensorflow as tf


class GraphMode:
    def __init__(self, folder):
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            self.meta_graph = tf.compat.v1.saved_model.load(self.session, ["serve"], str(folder))

    def run(self, signature, inputs):
        ports = self.meta_graph.signature_def[signature]
        feeds = {ports.inputs[name].name: value for name, value in inputs.items()}
        reply = self.session.run({name: port.name for name, port in ports.outputs.items()}, feeds)
        return {name: array.tolist() for name, array in reply.items()}

    def solve_text(self, *texts):
        encoded = [text.encode() if isinstance(text, str) else text for text in texts]
        return self.run("solve_text", {"circuit": encoded})

    def solve_arrays(self, batch):
        return self.run("serving_default", batch)

    def functions(self):
        """The ops of each function in the graph. A loop's body is one."""
        return [function.node_def for function in self.meta_graph.graph_def.library.function]
