"""What the examples of programs share. They need `pip install ".[examples]"` and a service."""

import argparse

import numpy as np


def arguments(description, plot):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("url", nargs="?", default="http://127.0.0.1:8000")
    parser.add_argument("--rows", type=int, help="of the data to use; default: all")
    parser.add_argument("--plot", default=plot, help="default: %(default)s")
    return parser.parse_args()


class Adam:
    """Updates an array in place."""

    def __init__(self, parameters, rate):
        self.parameters, self.rate, self.steps = parameters, rate, 0
        self.mean, self.square = np.zeros((2, *parameters.shape))

    def step(self, gradient):
        self.steps += 1
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.01 * (gradient**2 - self.square)
        spread = np.sqrt(self.square / (1 - 0.99**self.steps)) + 1e-8
        self.parameters -= self.rate * self.mean / (1 - 0.9**self.steps) / spread
