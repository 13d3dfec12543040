"""Reads handwritten digits with a TensorFlow model, on the GPU if there is one.

The model never saw these images. train_digits.py made it, and credits the data.
"""

from pathlib import Path

import numpy as np

import gpusess

HERE = Path(__file__).parent
SHOWN = 5
SHADES = " .:+#"  # For ink from 0 to 16.


def main():
    images = np.load(HERE / "digit_images.npy")
    labels = np.load(HERE / "digit_labels.npy")

    model = gpusess.load(HERE / "digits.pb")
    probabilities = model(images)["probabilities"]
    guesses = probabilities.argmax(axis=1)

    for row in range(8):
        print("".join(SHADES[ink // 4] * 2 for image in images[:SHOWN] for ink in image[row]))
    print("".join(f"{p.argmax()} ({p.max():.0%})".center(16) for p in probabilities[:SHOWN]))
    print(f"\n{(guesses == labels).sum()} of {len(labels)} digits right, on {model.device}")


if __name__ == "__main__":
    main()
