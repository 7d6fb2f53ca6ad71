"""Trains with a custom Keras network, and prints each evaluation."""

import keras

import tfdqn


def build_network(input_shape):
    """Maps an input to features. tfdqn adds the output layers, such as a dueling head."""
    inputs = keras.Input(input_shape)
    hidden = keras.layers.Dense(64, activation="relu")(inputs)
    return keras.Model(inputs, hidden + keras.layers.Dense(64, activation="relu")(hidden))


class EvaluationPrinter(tfdqn.Callback):
    def on_evaluation(self, record, clip):
        print(f"step {record.step}: {record.mean:.1f} +- {record.stderr:.1f}")


parts = tfdqn.Parts(network=build_network)
config = tfdqn.Config(game="CartPole-v1", tag="residual", success_threshold=100)
result = tfdqn.train(config, parts, callbacks=[EvaluationPrinter()])
policy = tfdqn.load(result.run_dir, parts=parts)  # A run stores weights, never code.
print(f"{result.stop_reason}; action for a pole tilted right: {policy([0, 0, 0.1, 0.5])}")
