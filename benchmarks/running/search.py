"""Runs the trials of an Optuna study as the harness's jobs, and scores and prunes them."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState

from .. import compare
from ..analysis.aggregate import scores_of
from ..analysis.stats import pooled_iqm
from ..analysis.summary import read_run
from ..base import script as _contract
from ..base.cli import require
from ..base.files import Json
from . import inputs as _inputs
from .execute import read_outcome
from .jobs import Job
from .runners import Cluster, Cores
from .space import Space

NAME = "tune"
ENDED = (TrialState.COMPLETE, TrialState.PRUNED)
WORST = -math.inf  # the value of a trial that diverged, crashed or timed out
FIRST_TRIALS = 5  # so many are completed before any is pruned
_MOST_KILLS = 3  # a trial whose runs are killed so often is taken to need too much memory


def open_journal(path: Path) -> JournalStorage:
    """The study's file, less the lock or half line that a kill or a full disk may have left."""
    path.with_name(f"{path.name}.lock").unlink(missing_ok=True)  # claim keeps others out
    with path.open("a+b") as file:
        file.truncate(path.read_bytes().rfind(b"\n") + 1)
    # The default lock is a symbolic link, which Windows lets few users make.
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))


def evaluations_so_far(job: Job, budget: compare.Args) -> list[float]:
    """A run's return at each of the budget's evaluation points that it has passed."""
    try:
        lines = (job.folder / "run" / "metrics.jsonl").read_text().split("\n")[:-1]
        rows = _contract.evaluations(lines)
    except (OSError, ValueError):  # not written yet, or being written anew
        return []
    every = max(1, budget.total_timesteps // budget.evaluations)
    returns: list[float] = []
    for row in rows:
        passed = min(row["step"] // every, budget.evaluations)
        returns += [row["eval_return"]] * (passed - len(returns))
    return returns


@dataclass
class Attempt:
    """A trial whose runs are under way."""

    trial: optuna.Trial
    jobs: list[Job]
    reported: int = 0  # evaluations that have been read
    pruned: bool = False

    def drop(self) -> None:
        for job in self.jobs:
            job.dropped = True


class Search:
    """A study on disk. Its budget says how each trial is run, as compare's flags would."""

    def __init__(self, budget: compare.Args, space: Space, settings: Json, prune: bool) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.budget = budget
        self.space = space
        self.prune = prune and not budget.scheduler  # a remote run's log comes back at its end
        self.scales: dict[str, Json] = {}  # with none, a trial's value is its return
        self._digests: dict[Path, bytes] = {}  # of each input, as the search first saw it
        self.jobs_of(0, "")
        self.storage = open_journal(budget.out / "study.log")
        self.study = self.open_study()
        if not self.scored():  # it has found nothing, perhaps for a cause that is now mended
            optuna.delete_study(study_name=NAME, storage=self.storage)
            self.study = self.open_study()
            self.study.set_user_attr("settings", settings)
        began = settings | self.study.user_attrs["settings"]  # an older search noted fewer
        changed = " and ".join(name for name in settings if began[name] != settings[name])
        require(
            not changed, f"--out {budget.out} holds a search with other {changed}: name another"
        )
        # A sampler that always began from one seed would repeat its points after each stop.
        seed = len(self.study.trials)
        self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=8)

    def open_study(self) -> optuna.Study:
        return optuna.create_study(
            storage=self.storage,
            study_name=NAME,
            direction="maximize",
            load_if_exists=True,
        )

    def ended(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=ENDED)

    def scored(self) -> list[FrozenTrial]:
        """The trials that ran to their end."""
        complete = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return [trial for trial in complete if trial.value != WORST]

    def best(self) -> FrozenTrial:
        """Of equals the earliest, so that the defaults win a tie."""
        return max(self.scored(), key=lambda trial: trial.values[0])

    def enqueue(self, trials: int) -> int:
        """Line up the defaults, and a grid if it is small. Gives the number of trials to run."""
        grid = self.space.grid(trials - 1)
        known = {frozenset(point.items()) for point in self.points()}
        for point in [self.space.defaults, *grid]:
            if frozenset(point.items()) not in known:
                self.study.enqueue_trial(point)
        return len(self.study.trials) if grid else trials

    def points(self) -> list[Json]:
        return [x.system_attrs.get("fixed_params", x.params) for x in self.study.trials]

    def _require_same_inputs(self, jobs: list[Job]) -> None:
        """Trials compare only if all of them read the same files."""
        for job in jobs:
            self._digests = job._digests | self._digests
        name = _inputs.edited(self._digests)
        require(not name, f"{name} changed after the search began: undo that, or use another --out")

    def jobs_of(self, number: int, flags: str) -> list[Job]:
        """A trial's runs, seed by seed, so that every env is seen before any is repeated."""
        entry = self.space.entry.with_flags(f"trial {number}", flags)
        jobs = sorted(compare.plan(self.budget, [entry])[0], key=lambda job: job.seed)
        self._require_same_inputs(jobs)
        return [job for job in jobs if not self.scales or job.env_id in self.scales]

    def value(self, jobs: list[Job], returns: list[float]) -> float:
        """The interquartile mean of the first jobs' returns, as scores if there are scales."""
        by_env: dict[str, list[float]] = {}
        for job, value in zip(jobs, returns, strict=False):
            score = scores_of([value], self.scales[job.env_id])[0] if self.scales else value
            by_env.setdefault(job.env_id, []).append(score)
        return float(pooled_iqm(*by_env.values()))

    def next_trials(self, total: int) -> Iterator[optuna.Trial]:
        """First those that a stop or a kill cut short, then new ones."""
        study_id = self.storage.get_study_id_from_name(NAME)
        for cut in self.study.get_trials(states=[TrialState.RUNNING]):
            trial_id = self.storage.get_trial_id_from_study_id_trial_number(study_id, cut.number)
            yield optuna.Trial(self.study, trial_id)
        while len(self.study.get_trials(False, [*ENDED, TrialState.RUNNING])) < total:
            yield self.study.ask()

    def submit(self, jobs: list[Job], runner: Cores | Cluster) -> None:
        for job in jobs:
            if read_outcome(job.folder)["status"] != "finished":
                job.prepare()
                runner.submit(job)

    def start(self, trial: optuna.Trial, runner: Cores | Cluster) -> Attempt:
        flags = self.space.suggest(trial)
        trial.set_user_attr("flags", flags)
        # The same flags on the same seeds give the same runs, so a repeated point is not run again.
        same = (x for x in self.ended() if x.params == trial.params and trial.number)
        if twin := next((x for x in same if x.state == TrialState.COMPLETE), None):
            jobs = self.jobs_of(twin.number, twin.user_attrs["flags"])
            if twin.value != WORST:
                self.submit(jobs, runner)  # any whose folder is gone
            trial.set_user_attr("kills", twin.user_attrs.get("kills", 0))
            return Attempt(trial, jobs)
        jobs = self.jobs_of(trial.number, flags)
        self.submit(jobs, runner)
        reported = self.study.get_trials(deepcopy=False)[trial.number].last_step
        return Attempt(trial, jobs, reported or 0)

    def progress(self, jobs: list[Job]) -> Iterator[list[float]]:
        """For each evaluation, run after run: the final returns so far, and its own."""
        finals: list[float] = []
        for job in jobs:
            run = read_run(job.folder, None)[0]
            returns = evaluations_so_far(job, self.budget)
            if "return" in run:
                returns += [run["return"]] * (self.budget.evaluations - len(returns))
            yield from ([*finals, value] for value in returns)
            if "return" not in run:
                return
            finals.append(run["return"])

    def watch(self, attempt: Attempt, running: bool) -> None:
        """Note the new evaluations, and stop the trial's runs if it is hopeless."""
        news = list(self.progress(attempt.jobs))[attempt.reported :]
        # It is judged once it is halfway on its last env: the first alone may be its weakest.
        envs = len(attempt.jobs) // self.budget.seeds
        for returns in news:
            attempt.reported += 1
            if attempt.reported >= (envs - 0.5) * self.budget.evaluations:
                attempt.trial.report(self.value(attempt.jobs, returns), attempt.reported)
        early = running and attempt.reported < len(attempt.jobs) * self.budget.evaluations
        if self.prune and news and early and attempt.trial.number and self._is_behind(attempt):
            attempt.pruned = True
            attempt.drop()

    def _is_behind(self, attempt: Attempt) -> bool:
        """Optuna's median rule, which would count the trials that crashed as completed ones."""
        own = self.study.get_trials(deepcopy=False)[attempt.trial.number].intermediate_values
        curves = [trial.intermediate_values for trial in self.scored()]
        others = [curve[attempt.reported] for curve in curves if attempt.reported in curve]
        if len(curves) < FIRST_TRIALS or not own or not others:
            return False
        return max(own.values()) < statistics.median(others)

    def _is_killed_too_often(self, attempt: Attempt, runs: list[Json]) -> bool:
        """Count this kill, if it was one. Or a trial that fills the memory would end every try."""
        if not any(run["reason"] == _contract.KILLED for run in runs):
            return False
        kills = attempt.trial.user_attrs.get("kills", 0) + 1
        attempt.trial.set_user_attr("kills", kills)
        return kills >= _MOST_KILLS

    def conclude(self, attempt: Attempt) -> FrozenTrial:
        runs = [read_run(job.folder, None)[0] for job in attempt.jobs]
        faults = [run for run in runs if run["status"] not in ("finished", "unfinished")]
        if all(run["status"] == "finished" for run in runs):
            returns = [run["return"] for run in runs]
            return self.study.tell(attempt.trial, self.value(attempt.jobs, returns))
        if attempt.pruned:
            return self.study.tell(attempt.trial, state=TrialState.PRUNED)
        if self._is_killed_too_often(attempt, runs):
            faults.append({"status": "failed", "reason": _contract.KILLED})
        cut = next((run["reason"] for run in runs if run.get("reason")), "")
        require(faults, f"a run was cut short: {cut}; the same command goes on from here")
        fault = faults[0]
        require(fault["status"] != "skipped", f"--algo {self.space.entry.label}: {fault['reason']}")
        attempt.trial.set_user_attr("fault", f"{fault['status']}: {fault['reason']}")
        return self.study.tell(attempt.trial, WORST)

    def run(self, total: int, runner: Cores | Cluster) -> Iterator[FrozenTrial]:
        """Bring the study to so many trials, unless it is stopped, and yield each as it ends."""
        trials = self.next_trials(total)
        attempts: list[Attempt] = []
        while not runner.stop.is_set():
            if runner.has_room() and (trial := next(trials, None)):
                attempts.append(self.start(trial, runner))
            elif not attempts:
                return
            else:
                for job in runner.ended():
                    if read_run(job.folder, None)[0]["status"] != "finished":
                        next(x for x in attempts if job in x.jobs).drop()
            for attempt in list(attempts):
                running = any(job in attempt.jobs for job in runner.waiting.values())
                if not attempt.pruned:
                    self.watch(attempt, running)
                if not running and not runner.stop.is_set():
                    attempts.remove(attempt)
                    yield self.conclude(attempt)
        while runner.waiting:  # a cluster's runs come back with their checkpoints
            list(runner.ended())
