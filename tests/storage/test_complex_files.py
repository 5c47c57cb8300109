"""Complex tensors in files and pickles."""

import pickle

import numpy as np
import pytest
from safetensors.numpy import load_file

import minigrad as mg


class Phases(mg.Module):
    def __init__(self, dtype, start):
        self.w = mg.Tensor(np.arange(6).reshape(2, 3).T * start, True, dtype=dtype)
        self.gain = mg.Tensor(start, True, dtype=dtype)
        self.odd = mg.Tensor([complex(-0.0, np.inf), complex(np.nan, -0.0), start], dtype=dtype)


def bits(*things):
    states = [thing.state_dict().items() for thing in things]
    return [(name, x.dtype, x.shape, x.tobytes()) for state in states for name, x in state]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_model_and_its_optimizer_come_back_bit_for_bit(dtype, tmp_path):
    model, twin, path = Phases(dtype, 0.1 + 0.3j), Phases(dtype, 1j), tmp_path / "m.safetensors"
    optimizer, other = mg.Adam(model.parameters()), mg.Adam(twin.parameters())
    abs(model.w * model.gain - 1).sum().backward()
    optimizer.step()
    mg.save(model, path, optimizer)
    mg.load(path, twin, other)
    assert bits(twin, other) == bits(model, optimizer)
    assert bits(*pickle.loads(pickle.dumps((model, optimizer)))) == bits(model, optimizer)
    # safetensors 0.4 has no complex type.
    assert all(x.dtype.kind != "c" for x in load_file(path).values())


def test_an_mlp_that_was_given_complex_weights_loads_only_into_another(tmp_path):
    nets, path = [mg.MLP([1, 1]) for _ in range(3)], tmp_path / "m.safetensors"
    for net, weight in zip(nets, (1j, 2j)):
        net.layers[0].weight = mg.Tensor([[weight]], True)
    with pytest.warns(UserWarning, match="complex weights"):
        mg.save(nets[0], path)
    assert bits(mg.load(path, nets[1])) == bits(nets[0])
    with pytest.raises(ValueError, match="complex128"):
        mg.load(path, nets[2])
