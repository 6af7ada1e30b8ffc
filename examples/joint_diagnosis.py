"""A clinic and a lab train a diagnosis on their joint columns, and neither sees the other's.

    triskel run examples/joint_diagnosis.py
    triskel inspect examples/joint_diagnosis.py

Both files hold the same patients in the same order; data/README.md has their source. A third
party, the helper, holds no data and learns none. Only the clinic learns the model.
"""

import numpy as np

import triskel as tk

clinic, lab, helper = map(tk.host_placement, ["clinic", "lab", "helper"])
joint = tk.replicated_placement("joint", players=[clinic, lab, helper])

NUMBER = tk.fixed(13, 18)
PATIENTS, STEPS, RATE = 569, 150, 1.0
HELD_OUT = np.arange(0, PATIENTS, 5)
TRAINING = np.setdiff1d(np.arange(PATIENTS), HELD_OUT)


def standardised(columns):
    """Each owner scales its own columns, in the clear, by those of the training rows."""
    training = columns[TRAINING]
    return tk.cast((columns - tk.mean(training, axis=0)) / tk.std(training, axis=0), NUMBER)


@tk.computation
def joint_diagnosis():
    with clinic:
        records = tk.load("data/clinic.csv", shape=(PATIENTS, 11))
        findings = standardised(records[:, :10])
        malignant = tk.cast(records[:, 10], NUMBER)
    with lab:
        measurements = standardised(tk.load("data/lab.csv", shape=(PATIENTS, 20)))

    with joint:
        x = tk.concatenate([findings, measurements, np.ones((PATIENTS, 1))], axis=1)
        x_train, y_train = x[TRAINING], malignant[TRAINING]

        def descend(step, weights):
            error = tk.sigmoid(x_train @ weights) - y_train
            return weights - error @ x_train * (RATE / len(TRAINING))

        weights = tk.loop(STEPS, descend, np.zeros(31))
        # Single predictions would tell the clinic about the lab's rows, so only the score is shown.
        right = (x[HELD_OUT] @ weights > 0) == (malignant[HELD_OUT] > 0.5)
        accuracy = tk.mean(tk.cast(right, NUMBER))

    with clinic:
        return {
            "weights": tk.cast(weights, tk.float64),
            "held-out accuracy": tk.cast(accuracy, tk.float64),
        }
