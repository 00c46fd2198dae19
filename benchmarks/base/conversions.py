"""Turns the content of a policy or checkpoint of format 1 into that of format 2.

An edited copy of a script may have any name, so a file's kind is told by its flags and weights.
Whatever such a copy has added is kept.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .files import Json

Weights = dict[str, Tensor]

POLICY_FORMAT = 2
MAX_JOINT = 64  # with more combinations of actions, one softmax for all has to be asked for
MIN_FRAME_SIDE = 36
LEARNER_STATE = ("steps", "seconds", "episodes", "solved")
CLONE_STATE = ("steps", "seconds", "loss_sum", "best_loss", "best_epoch", "row", "checksum")


def is_checkpoint(old: Json) -> bool:
    return "parts" in old


def is_q_learner(old: Json) -> bool:
    return "target_network_frequency" in old["args"]


def policy_of(old: Json) -> Json:
    """The policy in a file, without the rest of a checkpoint."""
    rest = ("parts", "rng", "unlogged_episodes", *LEARNER_STATE, *CLONE_STATE)
    kept = {key: x for key, x in old.items() if not (is_checkpoint(old) and key in rest)}
    return kept | {
        "format_version": POLICY_FORMAT,
        "script": old.get("script"),  # version 0.1.0 did not name it
        "args": flags_of(old),
        "spaces": spaces_of(old),
        "draws": False,
        "needs_mask": False,
        "weights": weights_of(old["weights"], old),
    }


def checkpoint_of(old: Json, log: Sequence[Json]) -> Json:
    """A checkpoint, given its run's log. That of a clone still lacks its split of the data."""
    parts = dict(old["parts"])
    for name, part in parts.items():
        if isinstance(part, dict) and part.keys() == old["weights"].keys():
            parts[name] = weights_of(part, old)
    if shares_streams(old):
        parts["optimizer"] = optimizer_with_own_streams(parts["optimizer"], old)
    if "stride" in parts.get("replay", {}):
        parts["replay"] = replay_of(parts["replay"])
    rows = [row for row in log if row["step"] <= old["steps"]]  # the later steps are run again
    state = clone_state(old) if "checksum" in old else learner_state(old, rows)
    rest = {"state": state | {"log": rows}, "parts": parts, "rng": old["rng"]["cpu"]}
    return policy_of(old) | rest


# --- Flags and spaces -----------------------------------------------------------------------------


def flags_of(old: Json) -> Json:
    """The flags, with the values that held where one was left open or did not exist yet."""
    flags = {"eval_env_kwargs": {}} | old["args"]
    flags.pop("own_streams", None)
    flags["joint_actions"] = is_joint(old)
    if is_q_learner(old):
        flags.setdefault("scale_rewards", False)
    if "update_epochs" in flags:
        flags.setdefault("critic_boost", 1.0)
        epochs, bonus = (4, 0.01) if old["spaces"]["action"]["sizes"] else (8, 0.0)
        flags["update_epochs"] = flags["update_epochs"] or epochs
        if flags.get("ent_coef") is None:
            flags["ent_coef"] = bonus
    return flags


def is_joint(old: Json) -> bool:
    """Whether it now takes --joint-actions to read masks, and lay out actions, as the run did."""
    sizes = old["spaces"]["action"]["sizes"]
    if len(sizes) < 2 or old["spaces"].get("factored"):
        return False
    fits_both_forms = sum(sizes) == math.prod(sizes)
    many = math.prod(sizes) > MAX_JOINT and not is_q_learner(old)
    return fits_both_forms or many or bool(old["args"].get("joint_actions"))


def spaces_of(old: Json) -> Json:
    spaces = {key: x for key, x in old["spaces"].items() if key != "centred"}
    return spaces | {
        "factored": bool(spaces.get("factored")),
        "board": bool(spaces.get("board")),  # to version 0.1.0, a board was part of the vector
        "vector_dtype": "float32",
        "guessed": "demos" in old["args"] and not old["args"]["env_id"],  # bounds from the data
        "joint": is_joint(old),
    }


# --- Weights --------------------------------------------------------------------------------------


def weights_of(weights: Weights, old: Json) -> Weights:
    """One of the file's networks, laid out as today's and giving the same outputs."""
    if is_q_learner(old):
        weights = {"unit": torch.ones(()), "has_unit": torch.tensor(True)} | weights
    if shape := uncentred_frames(old):
        # The statistics of so many frames never move, so the network goes on seeing what it saw.
        weights = weights | {
            "encoder.pixels.count": torch.tensor(1e300, dtype=torch.float64),
            "encoder.pixels.mean": torch.zeros(shape),
            "encoder.pixels.std": torch.full(shape, 255 / 3),  # the divisor is three of these
        }
    return with_own_streams(weights, old) if shares_streams(old) else weights


def uncentred_frames(old: Json) -> tuple[int, ...]:
    """The shape [C, H, W] of frames that today's scripts would centre and this run did not."""
    spaces = old["spaces"]
    images = [channels_first(x["shape"]) for x in spaces["observation"] if x["kind"] == "image"]
    if not images or spaces.get("centred") or not old["args"].get("normalize_obs"):
        return ()
    _, height, width = images[0]
    channels = sum(image[0] for image in images)
    return (channels, height, width) if min(height, width) >= MIN_FRAME_SIDE else ()


def channels_first(shape: Sequence[int]) -> tuple[int, int, int]:
    height, width = shape[-2:]
    if len(shape) > 2 and height != width and (shape[-3] == height or width < shape[-3]):
        height, width = shape[-3:-1]
    return math.prod(shape) // (height * width), height, width


def shares_streams(old: Json) -> bool:
    """Whether it is a dueling network whose two streams share their last hidden layer."""
    return "value.mu.weight" in old["weights"] and not old["args"].get("own_streams")


def last_hidden_layer(old: Json) -> dict[str, str]:
    """For each weight of that layer, its name within a stream."""
    modules = 3 if old["args"]["layer_norm"] else 2  # in a layer
    first = modules * (len(old["args"]["hidden_sizes"]) - 1)
    names = {}
    for name in old["weights"]:
        if name.startswith("net."):
            _, index, rest = name.split(".", 2)
            if int(index) >= first:
                names[name] = f"{int(index) - first}.{rest}"
    return names


def with_own_streams(weights: Weights, old: Json) -> Weights:
    layer = last_hidden_layer(old)
    changed = {name: x for name, x in weights.items() if name not in layer}
    for stream in ("value_stream", "advantage_stream"):
        changed |= {f"{stream}.{inner}": weights[name].clone() for name, inner in layer.items()}
    return changed


def optimizer_with_own_streams(optimizer: Weights, old: Json) -> Weights:
    """Its flat vectors end with the last hidden layer and the two heads. Repeat that layer."""
    sizes = {name: x.numel() for name, x in old["weights"].items()}
    heads = sum(size for name, size in sizes.items() if name.startswith(("value.", "advantage.")))
    layer = sum(sizes[name] for name in last_hidden_layer(old))
    changed = dict(optimizer)
    for name in ("mean", "square"):
        changed[name] = torch.cat([optimizer[name][:-heads], optimizer[name][-heads - layer :]])
    return changed


# --- The rest of a checkpoint ---------------------------------------------------------------------


def replay_of(replay: Json) -> Json:
    """The slots stay where they are: the ring's size and order follow from the same flags."""
    slots = replay["real"].shape
    columns = {k: x for k, x in replay.items() if isinstance(x, Tensor) and x.shape[:1] == slots}
    rest = {key: x for key, x in replay.items() if key not in columns and key != "stride"}
    # Where it is not known which actions exploration chose, every return has one step.
    columns["cut"] = columns.pop("strayed", torch.ones_like(replay["real"]))
    return rest | {"columns": columns}


def learner_state(old: Json, log: Sequence[Json]) -> Json:
    logged = log and log[-1]["step"] == old["steps"]  # a run's last row follows its last checkpoint
    episodes = [] if logged else old["unlogged_episodes"]
    unlogged = [{"episodic_return": float(x), "episodic_length": float(n)} for x, n in episodes]
    return {key: old[key] for key in LEARNER_STATE} | {"unlogged": unlogged}


def clone_state(old: Json) -> Json:
    state = {"best_epoch": 0} | {key: old[key] for key in CLONE_STATE if key in old}
    row = {key: x for key, x in old["row"].items() if key not in ("step", "seconds", "sps")}
    return state | {"row": row}
