"""The checker on complex arguments, results and values in between."""

from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad.testing import check_op

RNG = np.random.default_rng(0)
A, Z, B = (RNG.normal(size=s) + 1j * RNG.normal(size=s) for s in ((4, 3), 3, 4))
ZS = RNG.normal(size=5000) + 1j * RNG.normal(size=5000)


def misfit(z):
    return np.sum(np.abs(A @ z - B) ** 2)


def gradient(z):
    return 2 * A.conj().T @ (A @ z - B)


def wrong(*args, **options):
    report = mg.gradcheck(*args, **options, raises=False)
    assert report.verdict == "wrong"
    return report


class Layer(mg.Module):
    def __init__(self):
        self.w, self.gain = mg.Tensor(A, True, dtype=np.complex64), mg.Tensor(0.5, True)

    def forward(self, z):
        return np.tanh(self.gain * self.w @ z)


@pytest.mark.parametrize(
    "args",
    [
        (np.sin, 1j),
        (misfit, Z),
        (misfit, Z.astype(np.complex64)),
        (lambda z: np.exp(z) * np.conj(z), [1 + 2j, 3]),
        (lambda x, z: (np.angle(z) * x, {"y": z[::-1] / x}), Z.real, mg.Tensor(Z, True)),
        (lambda x: np.abs(np.fft.fft(np.exp(1j * x))), Z.real),
        (lambda p: p.a * np.sqrt(p.z), SimpleNamespace(a=2 - 1j, z=Z)),
        (lambda z: np.sum(np.abs(z) ** 3), ZS),
        (Layer(), Z),
    ],
)
def test_right_derivatives_pass(args):
    assert mg.gradcheck(*args, order=2)


@pytest.mark.parametrize(
    ("forward", "rule"),
    [
        (lambda z: z**2, lambda g, out, z: g * np.conj(2 * z)),
        (lambda z: np.abs(z) ** 2, lambda g, out, z: g * 2 * z),
        (np.conj, lambda g, out, z: g),
    ],
)
@pytest.mark.parametrize("x", [Z, Z.real, ZS])
def test_a_rule_with_a_wrong_conjugate_is_named(forward, rule, x):
    op = mg.primitive("mine", forward, rule)
    report = wrong(lambda x: np.sum(np.sin(op(np.exp(1j * x / 4))).real), x)
    assert report.culprit == "mine"
    assert "conjugate" in report.message


def test_another_fault_is_not_put_down_to_a_conjugate():
    cube = mg.primitive("cube", lambda z: z**3, lambda g, out, z: g * z**2)
    report = wrong(cube, Z)
    assert (report.culprit, len(report.entry)) == ("cube", 1)
    assert "factor of 3" in report.message
    assert "conjugate" not in report.message
    with pytest.raises(AssertionError, match="cube"):
        check_op(cube, Z)


def test_a_rule_that_cannot_be_differentiated_is_named():
    def rule(g, out, z):
        return g * 2 * (z.detach() if isinstance(z, mg.Tensor) else z)

    assert wrong(mg.primitive("mine", np.square, rule), Z, order=2).culprit == "mine"


def test_a_branch_cut_is_a_jump():
    assert mg.gradcheck(np.log, -2 + 0j, raises=False).verdict == "kink"


def test_right_handwritten_gradients_pass():
    def update(z):
        z -= 0.1 * gradient(z)

    z = Z.copy()
    assert mg.gradcheck(misfit, z, grad=gradient)
    assert mg.gradcheck(lambda _: misfit(z), z, grad=lambda _: gradient(z))
    assert mg.gradcheck(misfit, z, step=update, lr=0.1)
    assert mg.gradcheck(lambda z: z.real**2, 1 + 2j, grad=lambda z: 2 * z.real)
    assert mg.gradcheck(lambda z: np.abs(z) ** 2, z, grad=lambda z: np.diag(2 * z))
    assert mg.gradcheck(np.sin, z, vjp=lambda g, z: g * np.cos(z).conj())
    assert mg.gradcheck(misfit, z.real, grad=lambda x: gradient(x).real)
    assert np.array_equal(z, Z)


@pytest.mark.parametrize(
    ("f", "x", "options", "words"),
    [
        (misfit, Z, {"grad": lambda z: gradient(z).conj()}, "is the conjugate of"),
        (misfit, Z, {"grad": lambda z: gradient(z).conj() / 2}, "half the conjugate"),
        (misfit, Z, {"grad": lambda z: gradient(z) / 2}, "factor of 2"),
        (misfit, Z, {"grad": lambda z: 2 * A.T @ (A @ z - B)}, "conjugate is missing.*dot"),
        (misfit, Z.real, {"grad": lambda z: (2 * A.T @ (A @ z - B)).real}, "conjugate is missing"),
        (misfit, Z, {"grad": lambda z: gradient(z).real}, r"z\[\d\]\.imag"),
        (misfit, Z, {"grad": lambda z: gradient(z)[:2]}, r"shape \(2,\), not \(3,\)"),
        (misfit, Z.real, {"grad": gradient}, "is complex, but z is real"),
        (misfit, Z, {"step": lambda z: z - gradient(z).conj(), "lr": 1}, "is the conjugate of"),
        (np.sin, Z, {"vjp": lambda g, z: g * np.cos(z)}, "conjugate is missing"),
        (
            lambda z: np.sum(np.abs(z) ** 2),
            ZS,
            {"grad": lambda z: 2 * z.conj()},
            "is the conjugate of",
        ),
    ],
)
def test_handwritten_slips_are_named(f, x, options, words):
    with pytest.raises(mg.GradientError, match=words):
        mg.gradcheck(f, x, **options)


def test_pytorch_is_judged_by_its_convention():
    torch = pytest.importorskip("torch")

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, g):
            return g * 2 * ctx.saved_tensors[0]

    z, x = torch.tensor(Z, dtype=torch.complex64), torch.tensor(Z.real)
    assert mg.gradcheck(lambda z, x: (z.conj() * z.sin() * x, z.abs()), z, x, order=2)
    assert mg.gradcheck(lambda x: torch.fft.fft(x).abs(), x, order=2)
    assert mg.gradcheck(torch.nn.Linear(3, 2, dtype=torch.complex64), z)
    assert "conjugate is missing" in wrong(Square.apply, z).message
    assert z.dtype == torch.complex64


def test_jax_is_judged_by_its_convention():
    jax = pytest.importorskip("jax")
    jnp, z = jax.numpy, jax.numpy.asarray(Z)
    square = jax.custom_vjp(lambda z: z * z)
    square.defvjp(lambda z: (z * z, z), lambda z, g: (g * 2 * z.conj(),))
    assert mg.gradcheck(lambda z: z.conj() * jnp.sin(z), z, order=2)
    assert mg.gradcheck(lambda z: jnp.sum(abs(z) ** 2), z, grad=lambda z: 2 * z.conj())
    assert mg.gradcheck(jnp.sin, z, vjp=lambda g, z: jax.vjp(jnp.sin, z)[1](g))
    assert "conjugate is missing" in wrong(square, z).message


@pytest.mark.parametrize("use", [mg.check_delta_rule, mg.explain])
def test_the_textbook_refuses_complex_networks(use):
    net = mg.MLP([3, 1], seed=0)
    with pytest.raises(ValueError, match="x must hold real numbers here"):
        use(net, Z, [1])
    with pytest.raises(ValueError, match="t must hold real numbers here"):
        use(net, Z.real, [1j])
    net.layers[0].weight = mg.Tensor([Z], True)
    with pytest.raises(TypeError, match=r"layers\.0\.weight is complex"):
        use(net, Z.real, [1])
