"""Adds the tasks' statistics up, class by class. Axes: C classes, F features, T the tasks of one class."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lifelong_jax.routing.statistics import Label, Statistics, add_products
from lifelong_jax.state import record


@record("class")
class Class(NamedTuple):
    """What the classifier tells apart. A label is one class, however many tasks have it."""

    label: Label
    task_id: int  # Of the task that has most of its rows.
    task: str

    @property
    def key(self) -> str | int:
        """Stays the same as tasks are added: the label, or without one, the task's id."""
        return self.task_id if self.label is None else self.label


class Totals(NamedTuple):
    """What one task of all the rows would have."""

    classes: list[Class]
    counts_C: np.ndarray
    means_CF: np.ndarray
    names_CF: np.ndarray
    scatter_FF: np.ndarray  # Its upper triangle, in Fortran's order.


def merge(tasks: Sequence[Statistics]) -> Totals:
    size, places = tasks[0].means_CF.shape[1], defaultdict(list)
    scatter_FF = np.zeros((size, size), np.float32, order="F")
    for task in tasks:
        task.add_scatter(scatter_FF)
        for index, label in enumerate(task.labels):
            places[label is None, task.task if label is None else label].append((task, index))
    classes, counts, means, names, between = [], [], [], [], [np.zeros((0, size))]
    for _, own in sorted(places.items()):
        own.sort(key=lambda place: (-place[0].counts_C[place[1]], place[0].task))
        counts_T = np.array([task.counts_C[index] for task, index in own])
        means_TF = np.array([task.means_CF[index] for task, index in own], float)
        task, index = own[0]
        classes.append(Class(task.labels[index], task.task_id, task.task))
        counts.append(counts_T.sum())
        means.append(np.average(means_TF, 0, counts_T))
        names.append(task.names_CF[index])
        if len(own) > 1:  # Each task's scatter is around its own mean of the class.
            between.append(np.sqrt(counts_T)[:, None] * (means_TF - means[-1]))
    add_products(scatter_FF, np.vstack(between))
    return Totals(classes, np.array(counts), np.array(means), np.array(names), scatter_FF)
