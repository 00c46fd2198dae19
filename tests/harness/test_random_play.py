"""Random play draws uniformly among the actions that every mask allows."""

import json

import gymnasium as gym
import played_envs  # noqa: F401 (it registers them)
import pytest
from gymnasium.spaces import MultiDiscrete

from benchmarks.base.cli import UsageError
from benchmarks.playing.episodes import at_random, random_episode
from benchmarks.playing.random_play import random_return


def in_gate(*flags, env="Gate", **kwargs):
    return random_return(f"Played/{env}-v0", ["--env-kwargs", json.dumps(kwargs), *flags])


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({}, pytest.approx(1.5, abs=0.35)),
        ({"mask": [0, 1, 0, 1]}, pytest.approx(2, abs=0.3)),
        ({"mask": [0, 0, 1, 0], "by": "action_masks"}, 2),
        ({"mask": [0, 0, 1, 0], "by": "obs"}, 2),
        ({"mask": [0, 0, 0, 0, 0, 1], "sizes": [2, 3]}, 3),
        ({"mask": [0, 1, 0, 1, 0], "sizes": [2, 3]}, 2),
        ({"mask": [0, 1, 0, 1], "sizes": [2, 2], "by": "method"}, 2),
        ({"mask": [[0, 1], [0, 1]], "sizes": [2, 2], "as_tuple": True}, 2),
    ],
)
def test_random_play_draws_legal_actions(kwargs, expected):
    assert in_gate(**kwargs) == expected


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [
        ({"mask": [1, 1, 0], "by": "method"}, "3 entries"),
        ({"mask": [0, 0, 0, 0]}, "no action"),
        ({"mask": [0, -1, 0, -1]}, "1 for a legal"),
        ({"mask": [0, 0, 0, 1], "sizes": [2, 2]}, "--joint-actions"),
    ],
)
def test_a_mask_is_never_ignored_or_guessed_at(kwargs, cause):
    with pytest.raises(UsageError, match=cause):
        in_gate(**kwargs)


def test_masks_in_two_places_and_forms_both_hold():
    act = at_random(MultiDiscrete([2, 3], start=[5, 0]), 0)
    drawn = [act({"action_mask": [0, 1, 1, 1, 0]}, [1, 1, 1, 0, 1, 1]) for _ in range(9)]
    assert {tuple(action) for action in drawn} == {(6, 1)}


def test_masks_of_many_dimensions_are_drawn_from_without_listing_the_combinations():
    dials = tuple([value == dial for value in range(30)] for dial in range(30))
    assert at_random(MultiDiscrete([30] * 30), 0)(None, dials).tolist() == list(range(30))


def test_random_play_is_measured_where_the_entries_are_evaluated():
    assert in_gate("--eval-env-kwargs", '{"scale": 5}', mask=[0, 0, 1, 0]) == 10
    assert in_gate("--joint-actions", mask=[0, 0, 0, 1], sizes=[2, 2]) == 2


def test_random_play_does_not_draw_the_envs_own_numbers():
    assert random_return("Played/Coin-v0") == pytest.approx(0.5, abs=0.2)
    env = gym.make("Played/Coin-v0")
    assert 70 < sum(next(random_episode(env, seed)).reward for seed in range(200)) < 130
