"""Train deploy.prototxt in Caffe 1.0, and record what Caffe makes of a few held-out digits.

    python train.py DIGITS_CSV

DIGITS_CSV is `sklearn/datasets/data/digits.csv.gz` in an installation of scikit-learn.
"""

import sys
import tempfile
from pathlib import Path

import caffe
import numpy as np
from caffe.proto import caffe_pb2
from google.protobuf import text_format

HERE = Path(__file__).parent
DEPLOY, WEIGHTS = HERE / "deploy.prototxt", HERE / "digits.caffemodel"
HELD_OUT, SAMPLES, CALIBRATION = 360, 16, 100
BATCH, STEPS = 32, 1500


def make_solver(folder):
    """A solver for the deploy net, with labels as a second input and a loss for its Softmax."""
    settings = caffe_pb2.SolverParameter(
        base_lr=0.05,
        lr_policy="poly",
        power=1,
        max_iter=STEPS,
        momentum=0.9,
        weight_decay=1e-3,
        random_seed=0,
    )
    net = text_format.Merge(DEPLOY.read_text(), settings.net_param)
    data, loss = net.layer[0], net.layer[-1]
    data.input_param.shape[0].dim[0] = BATCH
    data.input_param.shape.add(dim=[BATCH])
    data.top.append("label")
    loss.type = "SoftmaxWithLoss"
    loss.bottom.append("label")
    path = Path(folder, "solver.prototxt")
    path.write_text(str(settings))
    return caffe.SGDSolver(str(path))


def train(images, labels, rng):
    with tempfile.TemporaryDirectory() as folder:
        solver = make_solver(folder)
    for _ in range(STEPS):
        batch = rng.choice(len(images), BATCH, replace=False)
        solver.net.blobs["data"].data[...] = images[batch]
        solver.net.blobs["label"].data[...] = labels[batch]
        solver.step(1)
    deployed = caffe.Net(str(DEPLOY), caffe.TEST)
    deployed.share_with(solver.net)
    deployed.save(str(WEIGHTS))


def predict(images):
    net = caffe.Net(str(DEPLOY), caffe.TEST, weights=str(WEIGHTS))
    net.blobs["data"].reshape(*images.shape)
    return net.forward(data=images)["prob"].copy()


def main():
    rng = np.random.RandomState(0)
    rows = rng.permutation(np.loadtxt(sys.argv[1], delimiter=",", dtype=np.float32))
    images, labels = rows[:, :-1].reshape(-1, 1, 8, 8) / 16, rows[:, -1]
    train(images[HELD_OUT:], labels[HELD_OUT:], rng)
    right = np.sum(predict(images[:HELD_OUT]).argmax(axis=1) == labels[:HELD_OUT])
    print(f"{right} of {HELD_OUT} held-out digits are right")
    print("The samples show", *labels[:SAMPLES].astype(int))
    np.savez(str(HERE / "samples.npz"), data=images[:SAMPLES])
    np.savez(str(HERE / "expected.npz"), prob=predict(images[:SAMPLES]))
    held_out = {"data": images[:HELD_OUT], "labels": labels[:HELD_OUT].astype(np.uint8)}
    np.savez_compressed(str(HERE / "held_out.npz"), **held_out)
    np.savez_compressed(str(HERE / "calibration.npz"), data=images[HELD_OUT:][:CALIBRATION])


if __name__ == "__main__":
    main()
