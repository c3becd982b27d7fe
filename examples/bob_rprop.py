"""Classify handwritten digits as a bob program would: shuffle, train, save, reload and score.

The data is the UCI optical digits set (E. Alpaydin and C. Kaynak), which ships with scikit-learn.
"""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from theano_wrapper import bob

BATCH_SIZE, STEPS = 1000, 60


def main():
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

    rng = bob.mt19937(0)
    shuffler = bob.DataShuffler([X_train[y_train == digit] for digit in range(10)], np.eye(10))
    shuffler.auto_stdnorm = True

    machine = bob.Machine((shuffler.data_width, 64, shuffler.target_width))
    machine.output_activation = bob.Logistic()
    machine.randomize(rng=rng)
    # The trainer gets normalised draws. The machine will normalise raw rows in the same way.
    machine.input_subtract, machine.input_divide = shuffler.stdnorm()

    trainer = bob.RProp(BATCH_SIZE, bob.CrossEntropyLoss(machine.output_activation), machine)
    for step in range(1, STEPS + 1):
        data, target = shuffler.draw(BATCH_SIZE, rng=rng)
        trainer.train(machine, data, target)
        if step % 10 == 0:
            print(f"step {step}: cost {trainer.cost(target):.4f}")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "digits.hdf5"
        machine.save(path)
        reloaded = bob.Machine(path)

    accuracy = np.mean(reloaded(X_test).argmax(axis=1) == y_test)
    print(f"{reloaded}\naccuracy on {len(y_test)} held-out digits: {accuracy:.3f}")
    return accuracy


if __name__ == "__main__":
    main()
