"""What counts as a plain object, and putting back what such objects hold."""

import logging
from argparse import Namespace
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import minigrad as mg
from minigrad.autodiff.reach.objects import Backup, everything_in, is_plain_object


class Base:
    pass


class Derived(Base):
    pass


class Handler(logging.Handler):
    pass


@dataclass(slots=True)
class Slotted:
    steps: int = 0


def test_a_plain_object_is_no_more_than_its_attributes():
    assert all(map(is_plain_object, [Derived(), Slotted(), SimpleNamespace(), Namespace()]))
    others = [Base, Handler(), logging.getLogger(), mg.Linear(1, 1), mg.Tensor(1.0), np.ones(1), 1]
    assert not any(map(is_plain_object, others))


def test_a_backup_undoes_changes_at_any_depth_and_in_place():
    root = Derived()
    root.parts = ({"w": (w := np.ones(2))}, deque([Slotted(1)]), {3}, root)
    backup = Backup(everything_in([root]))
    table, queue, members, _ = root.parts
    w *= 2
    table["w"], queue[0].steps, root.extra = None, 5, 1
    queue.append(0)
    members.clear()
    backup.restore()
    assert table["w"] is w and w.tolist() == [1, 1]
    assert (list(queue), members, list(vars(root))) == ([Slotted(1)], {3}, ["parts"])


@pytest.mark.parametrize("kind", [Derived, Slotted, Namespace])
def test_the_best_epoch_comes_back_in_any_plain_object(kind):
    class Counting(mg.Module):
        def __init__(self):
            self.out, self.count = mg.Linear(2, 1, seed=0), kind()
            self.count.steps = 0

        def forward(self, x):
            self.count.steps += self.training
            return self.out(x)

    model, X = Counting(), np.random.default_rng(0).normal(3, 1, size=(12, 2))
    history = mg.fit(model, X, X[:, 0], epochs=9, validation=(X, model.predict(X)), lr=0.01)
    assert model.count.steps == history.best_epoch + 1 < 9
