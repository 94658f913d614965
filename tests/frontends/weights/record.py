"""Write `recorded/` with the real libraries. Run it in this folder, once for each of these:

python2.7 record.py pickle
python2.7 record.py chainer    (Chainer 6.7)
python2.7 record.py joblib     (with joblib 0.9.4, and again with 0.13.2)
python3 record.py joblib       (joblib 1.6)
"""

import pickle
import sys

import numpy as np
from arrays import params, ramp


def record_pickle():
    import cPickle

    for protocol in 0, 1, 2:
        with open("recorded/py2-protocol" + str(protocol) + ".pkl", "wb") as file:  # noqa: PTH123
            cPickle.dump(params(), file, protocol)
    zoo = {"param values": params(), "synset words": ["caf\xc3\xa9"], "epoch": 12}
    with open("recorded/py2-zoo.pkl", "wb") as file:  # noqa: PTH123
        pickle.dump(zoo, file, 2)
    np.savez("recorded/py2-savez.npz", *params())
    np.savez_compressed("recorded/py2-savez-no-star.npz", params())


def record_joblib():
    import joblib

    forms = {"plain": {}, "compressed": {"compress": 3}}
    if joblib.__version__.startswith("0.9"):
        forms["companions"] = {"compress": 3, "cache_size": 0}
    else:
        forms.update((codec, {"compress": (codec, 3)}) for codec in ("gzip", "bz2"))
    if joblib.__version__.startswith("1."):
        forms.update((codec, {"compress": (codec, 3)}) for codec in ("xz", "lzma"))
    for form, options in forms.items():
        name = "-".join(["recorded/joblib", joblib.__version__, form])
        joblib.dump(params(), name + ".jl", **options)


def record_chainer():
    import chainer
    from chainer import links

    net = chainer.Chain()
    with net.init_scope():
        net.bn = links.BatchNormalization(2)
        net.blocks = chainer.ChainList(links.Convolution2D(3, 2, 3, initialW=ramp(2, 3, 3, 3)))
        net.unused = links.Linear(None, 2, nobias=True)
    chainer.serializers.save_npz("recorded/chainer.npz", net)
    chainer.serializers.save_hdf5("recorded/chainer.h5", net)


{"pickle": record_pickle, "joblib": record_joblib, "chainer": record_chainer}[sys.argv[1]]()
