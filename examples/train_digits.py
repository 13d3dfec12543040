"""Makes digits.pb, digit_images.npy and digit_labels.npy, with real TensorFlow.

    pip install '.[example]' && python examples/train_digits.py

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the UCI
Machine Learning Repository, as scikit-learn ships it: 1,797 images of 8x8 counts from 0 to 16.
"""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
HELD_OUT = 360
STEPS = 1500
BATCH_SIZE = 64


def weights(*shape):
    return tf.Variable(tf.random.normal(shape, stddev=(2 / np.prod(shape[:-1])) ** 0.5))


def convolution(x, channels, name):
    with tf.name_scope(name):
        x = tf.nn.conv2d(x, weights(3, 3, x.shape[-1], channels), 1, "SAME")
        x = tf.nn.relu(tf.nn.bias_add(x, tf.Variable(tf.zeros(channels))))
        return tf.nn.max_pool2d(x, 2, 2, "VALID")


def dense(x, units, name):
    with tf.name_scope(name):
        return tf.nn.bias_add(x @ weights(x.shape[-1], units), tf.Variable(tf.zeros(units)))


def main():
    tf.disable_eager_execution()
    tf.set_random_seed(0)
    images = tf.placeholder(tf.float32, [None, 8, 8], name="images")
    labels = tf.placeholder(tf.int64, [None], name="labels")
    x = convolution(tf.expand_dims(images / 16, -1), 16, "conv1")
    x = convolution(x, 32, "conv2")
    x = tf.nn.relu(dense(tf.reshape(x, [-1, 2 * 2 * 32]), 48, "hidden"))
    logits = dense(x, 10, "logits")
    probabilities = tf.nn.softmax(logits, name="probabilities")
    loss = tf.losses.sparse_softmax_cross_entropy(labels, logits)
    train = tf.train.AdamOptimizer(2e-3).minimize(loss)

    data = load_digits()
    random = np.random.default_rng(0)
    order = random.permutation(len(data.images))
    held_out, training = order[:HELD_OUT], order[HELD_OUT:]
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(STEPS):
            batch = random.choice(training, BATCH_SIZE)
            session.run(train, {images: data.images[batch], labels: data.target[batch]})
        guesses = session.run(probabilities, {images: data.images[held_out]}).argmax(axis=1)
        frozen = tf.graph_util.convert_variables_to_constants(
            session, session.graph_def, ["probabilities"]
        )
    print(f"TensorFlow gets {(guesses == data.target[held_out]).sum()} of {HELD_OUT} right")
    (HERE / "digits.pb").write_bytes(frozen.SerializeToString())
    np.save(HERE / "digit_images.npy", data.images[held_out].astype(np.uint8))
    np.save(HERE / "digit_labels.npy", data.target[held_out].astype(np.uint8))


if __name__ == "__main__":
    main()
