import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(scope="session")
def net():
    from .support import randomised, small_net

    return randomised(small_net())


@pytest.fixture(scope="session")
def state_dict(net, tmp_path_factory):
    torch.save(net.state_dict(), path := tmp_path_factory.mktemp("state") / "state.pth")
    return path


@pytest.fixture(scope="session")
def caffe_net(net, tmp_path_factory):
    """The prototxt of `net`, with its caffemodel beside it."""
    import irconv

    from .support import prototxt

    path = prototxt(tmp_path_factory.mktemp("caffe"))
    irconv.transplant(net, path, output=path.with_suffix(".caffemodel"))
    return path
