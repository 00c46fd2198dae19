"""Holds played episodes as the arrays of a file of demonstrations."""

from typing import Any

import gymnasium as gym
import numpy as np

from ..base.cli import require
from ..base.files import FORMAT_VERSION
from .envs import is_text, part_at, parts
from .episodes import Step
from .masks import Actions, MaskError, combined, fits_both_forms


class Column:
    """Rows as bytes that grow in place, so that the data is never held twice."""

    def __init__(self, name: str, shape: Any, dtype: Any) -> None:
        self.name = name
        self.row = np.empty(shape, dtype)
        self.content = bytearray()

    def add(self, value: Any) -> None:
        given = np.reshape(value, self.row.shape)
        self.row[...] = given
        whole = self.row.dtype.kind in "fb" or np.array_equal(self.row, given)
        require(whole, f"'{self.name}' holds a value that its space's {self.row.dtype} cannot")
        self.content += self.row.tobytes()

    def keep(self, rows: int) -> None:
        del self.content[rows * self.row.nbytes :]

    def array(self) -> np.ndarray:
        return np.frombuffer(self.content, self.row.dtype).reshape(-1, *self.row.shape)


class Recording:
    """The episodes kept so far, and the steps of the one being played."""

    def __init__(self, env: gym.Env, joint: bool) -> None:
        self.actions = Actions(env.action_space, joint)
        self.columns: dict[str, Column] = {}
        self.observed = {}
        for path, space in parts(env.observation_space):
            if not is_text(space):
                name = "/".join(map(str, ("observations", *path)))
                self.observed[path] = self.new_column(name, space.shape, space.dtype)
        self.new_column("actions", env.action_space.shape, env.action_space.dtype)
        self.new_column("rewards", (), np.float64)
        self.joint_masks = False
        self.steps = 0
        self.starts = [0]  # the first step of each kept episode, and of the one being played
        self.returns: list[float] = []
        self.total = 0.0

    def new_column(self, name: str, shape: Any, dtype: Any) -> Column:
        self.columns[name] = Column(name, shape, dtype)
        return self.columns[name]

    @property
    def size(self) -> int:
        return sum(len(column.content) for column in self.columns.values())

    def add(self, step: Step) -> None:
        for path, column in self.observed.items():
            column.add(part_at(step.obs, path))
        self.columns["actions"].add(step.action)
        self.columns["rewards"].add(step.reward)
        if step.mask is not None:
            self.add_mask(self.flat(step.mask))
        elif "action_masks" in self.columns:
            self.add_mask(np.ones_like(self.columns["action_masks"].row))
        self.steps += 1
        self.total += step.reward

    def flat(self, mask: Any) -> np.ndarray:
        """A mask as one row: side by side if it can be, unless that could be taken for joint."""
        legal, sizes = self.actions.read(mask), self.actions.sizes
        joint = len(legal) < len(sizes) or fits_both_forms(sizes)
        if "action_masks" not in self.columns:
            self.joint_masks = joint
        if joint and not self.joint_masks:
            raise MaskError("the env gives masks in two forms: give a joint one at every step")
        return combined(legal) if self.joint_masks else np.concatenate(legal)

    def add_mask(self, row: np.ndarray) -> None:
        if "action_masks" not in self.columns:  # each earlier step allowed every action
            self.new_column("action_masks", row.shape, bool).content += (
                b"\1" * self.steps * len(row)
            )
        self.columns["action_masks"].add(row)

    def end_episode(self, min_return: float | None) -> bool:
        """Keep the episode or drop it, and say whether it was kept."""
        require(np.isfinite(self.total), "a reward is NaN or infinite")
        kept = min_return is None or self.total >= min_return
        if kept:
            self.returns.append(self.total)
            self.starts.append(self.steps)
        else:
            self.steps = self.starts[-1]
            for column in self.columns.values():
                column.keep(self.steps)
        self.total = 0.0
        return kept

    def arrays(self) -> dict[str, Any]:
        arrays = {name: column.array() for name, column in self.columns.items()}
        return arrays | {
            "episode_starts": np.isin(np.arange(self.steps), self.starts),
            "episode_returns": np.array(self.returns),
            "format_version": FORMAT_VERSION,
        }
