"""Sample calls of every function: one line each, in the files under `samples/`.

    sample(np.log, positive())
    sample(lambda a, b: np.tensordot(a, b, 1), real("m k"), real("k n"))

A shape is written as words. A number is that length, and a letter is a drawn length that all
arguments share. A leading `*` is any shape that they share, and a leading `...` any shapes that
broadcast together. Float arguments are differentiated.

Each sample also runs with complex arguments, wherever its function takes them as plain arrays. The
imaginary parts are a tenth as large as the real ones. `complex=False` leaves that out.
"""

import linecache
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes


class Argument(NamedTuple):
    shape: str
    fill: Callable  # fill(rng, shape) gives the array.

    def map(self, change):
        """Pass the drawn array through `change`, say to make it positive definite."""
        return Argument(self.shape, lambda rng, shape: change(self.fill(rng, shape)))


def between(low, high, shape="..."):
    """Floats that are well apart from each other, so that no two tie."""

    def fill(rng, shape):
        size = int(np.prod(shape))
        places = (rng.permutation(size) + rng.uniform(0.2, 0.8, size)) / max(size, 1)
        return (low + (high - low) * places).reshape(shape)

    return Argument(shape, fill)


def integers(low, high, shape="..."):
    return Argument(shape, lambda rng, shape: rng.integers(low, high, shape))


def booleans(shape="..."):
    return Argument(shape, lambda rng, shape: rng.random(shape) < 0.5)


real = partial(between, -2.0, 2.0)
positive = partial(between, 0.3, 2.5)
unit = partial(between, 0.05, 0.95)


class Sample(NamedTuple):
    name: str
    function: Callable
    arguments: tuple
    options: dict

    def build(self, seed, lengths, shared, broadcast, dtype):
        rng, args = np.random.default_rng(seed), []
        for argument, leading in zip(self.arguments, broadcast):
            if isinstance(argument, Argument):
                words = {"...": leading, "*": shared} | {k: (n,) for k, n in lengths.items()}
                shape = sum(
                    (words.get(w, w.isdigit() and (int(w),)) for w in argument.shape.split()), ()
                )
                argument = np.asarray(argument.fill(rng, shape))
                argument = argument.astype(dtype) if argument.dtype.kind == "f" else argument
            args.append(argument)
        return tuple(args)

    def letters(self):
        shapes = [a.shape for a in self.arguments if isinstance(a, Argument)]
        return sorted({word for shape in shapes for word in shape.split() if word.isalpha()})

    def example(self, seed=0, dtype=np.float64, scalars=False):
        """Return ordinary arguments, the same every time."""
        lengths = {letter: (3, 2, 4)[i % 3] for i, letter in enumerate(self.letters())}
        broadcast = [((2, 3), (3,), (2, 1))[i % 3] for i in range(len(self.arguments))]
        broadcast = [()] * len(broadcast) if scalars else broadcast
        return self.build(seed, lengths, (2, 3), broadcast, dtype)

    def complex_examples(self, dtype=np.complex128, scalars=False):
        """Yield the ordinary arguments with all floats made complex, then with each alone.

        With `scalars`, those that may have any shape have no axes.
        """
        if scalars and not any(getattr(x, "shape", None) == "..." for x in self.arguments):
            return
        args, rng = self.example(0, np.finfo(dtype).dtype, scalars), np.random.default_rng(1)
        drawn = [i for i, x in enumerate(self.arguments) if isinstance(x, Argument)]
        floats = [i for i in drawn if args[i].dtype.kind == "f"]

        def tilted(x):
            size = rng.uniform(0.05, 0.15, x.shape) * rng.choice([-1, 1], x.shape)
            return np.asarray(x + 1j * size * np.maximum(abs(x), 0.5), dtype)

        for chosen in [floats, *([i] for i in floats if len(floats) > 1)] if floats else []:
            yield tuple(tilted(x) if i in chosen else x for i, x in enumerate(args))

    def drawn(self):
        """Return a Hypothesis strategy for arguments."""
        low = self.options["shortest"]
        length = st.integers(low, max(low, 2) + 1)
        shapes = mutually_broadcastable_shapes(
            num_shapes=len(self.arguments), max_dims=2, min_side=min(low, 1), max_side=3
        )
        return st.builds(
            self.build,
            st.integers(0, 2**16),
            st.fixed_dictionaries(dict.fromkeys(self.letters(), length)),
            st.lists(length, max_size=2).map(tuple),
            shapes.map(lambda drawn: drawn.input_shapes),
            st.sampled_from(self.options["dtypes"]),
        )


_samples = []


def sample(
    function, *arguments, shortest=0, dtypes=(np.float64, np.float32), complex=True, **checks
):
    """Enter a sample. An argument that is not an `Argument` is passed as it is.

    Args:
        shortest: The least length of a drawn axis; by default arrays may be empty.
        dtypes: What the float arguments may be.
        complex: Whether to try complex arguments too.
        checks: Options for `minigrad.testing.check_op`.
    """
    frame = sys._getframe(1)
    label = getattr(getattr(function, "func", function), "__name__", None) or repr(function)
    if label == "<lambda>":
        line = linecache.getline(frame.f_code.co_filename, function.__code__.co_firstlineno)
        label = line.partition(": ")[2].strip()[:60]
    name = f"{Path(frame.f_code.co_filename).stem}:{frame.f_lineno}:{label}"
    options = {"shortest": shortest, "dtypes": dtypes, "complex": complex, "checks": checks}
    _samples.append(Sample(name, function, arguments, options))


@cache
def samples():
    """List every sample."""
    for path in sorted(Path(__file__).with_name("samples").glob("*.py")):
        import_module(f"tests.ops.samples.{path.stem}")
    return _samples


def examples():
    """List every sample as (name, function, concrete float64 arguments)."""
    return [(each.name, each.function, each.example()) for each in samples()]
