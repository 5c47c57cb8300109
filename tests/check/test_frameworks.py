"""Given PyTorch's or JAX's arrays, gradcheck judges that framework's own gradient."""

import numpy as np
import pytest

import minigrad as mg

X = np.random.default_rng(0).normal(size=(4, 3))
FACTORS = [(1, "ok"), (1.001, "wrong"), (0, "wrong"), (-999, "wrong")]


def check(*args, **options):
    return mg.gradcheck(*args, raises=False, **options)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def torch_sine(torch, factor, detached=False):
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return np.sin(x) if isinstance(x, mg.Tensor) else x.sin()

        @staticmethod
        def backward(context, g):
            (x,) = context.saved_tensors
            return factor * g * (x.detach() if detached else x).cos()

    return Sine.apply


@pytest.mark.parametrize(("factor", "verdict"), FACTORS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("inside", ["closure", "made"])
def test_a_pytorch_function_is_judged_by_its_backward(torch, dtype, inside, factor, verdict):
    dtype, sine = getattr(torch, dtype), torch_sine(torch, factor)
    x, A = torch.tensor(X, dtype=dtype), torch.tensor(X.T, dtype=dtype)

    def f(x):
        return sine(x @ (A if inside == "closure" else torch.tensor(X.T, dtype=dtype)))

    report = check(f, x)
    assert report.verdict == verdict and "PyTorch" in report.message
    assert x.dtype == A.dtype == dtype and not x.requires_grad and x.grad is None


def test_a_pytorch_module_is_checked_and_left_as_it_was(torch):
    torch.manual_seed(0)
    nn, x = torch.nn, torch.tensor(X, dtype=torch.float32)
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 2))
    model(x).square().sum().backward()
    before = [x.clone() for x in (*model.state_dict().values(), model[0].weight.grad)]
    assert check(model, x).ok
    assert check(lambda *_: nn.functional.cross_entropy(model(x), x[:, 0].gt(0).long()), model).ok
    assert all(map(torch.equal, before, (*model.state_dict().values(), model[0].weight.grad)))
    assert check(nn.Dropout(0.5), x).verdict == "random"


def test_pytorchs_second_derivative_and_a_hand_written_gradient_are_judged(torch):
    x = torch.tensor(X, dtype=torch.float32)
    assert check(torch_sine(torch, 1), x, order=2).ok
    assert check(torch_sine(torch, 1, detached=True), x, order=2).verdict == "wrong"
    assert check(torch.sin, x, vjp=lambda g, x: g * x.cos()).ok
    assert check(torch.sin, x, grad=torch.sin).verdict == "wrong"


def test_a_pytorch_function_on_numpy_arrays_is_refused(torch):
    with pytest.raises(TypeError, match="torch tensors"):
        check(lambda x: 2 * torch_sine(torch, -999)(x), X)


@pytest.mark.parametrize(("factor", "verdict"), FACTORS)
@pytest.mark.parametrize("narrow", [False, True])
def test_a_jax_function_is_judged_by_its_custom_vjp(factor, verdict, narrow):
    jax = pytest.importorskip("jax")
    jnp, sine = jax.numpy, jax.custom_vjp(jax.numpy.sin)
    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (factor * g * jnp.cos(x),))

    def f(p, labels):
        y = p["x"] @ p["w"][0]
        return sine(y.astype(jnp.float32) if narrow else y)[labels]

    p = {"x": jnp.asarray(X), "w": [jnp.asarray(X.T)]}
    report = check(jax.jit(f), p, jnp.array([0, 2]), order=2)
    assert report.verdict == verdict and "JAX" in report.message
    assert jnp.ones(1).dtype == jnp.float32


def test_a_second_derivative_of_zero_is_not_taken_for_a_stub():
    torch = pytest.importorskip("torch")
    assert mg.gradcheck(lambda x: 2 * x.sum(), torch.ones(3), order=2).ok
