"""Runs the trials of an Optuna study as the harness's jobs.

It asks and tells, because study.optimize would record a trial that a stop cuts short as failed,
and a failed trial can never go on.
"""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState

from ..base.cli import require
from ..base.files import Json
from ..base.folders import FAILURES, Log, read_job, saved_flags
from ..base.script import KILLED
from . import released
from .comparison import Comparison
from .inputs import fingerprint, first_changed, reads_of
from .jobs import Job
from .runner import Runner
from .space import Space

NAME = "tune"
RANDOM_TRIALS = 8  # before the sampler chooses
UNPRUNED_TRIALS = 5  # so many run to their end before any is pruned
MOST_KILLS = 3  # a trial whose runs are killed so often is taken to need too much memory
Returns = dict[str, list[float]]  # by env
Judge = Callable[[Returns], float]  # gives a trial's value
CUT_SHORT = "a run was cut short: {}; the same command goes on from here"


def open_journal(path: Path) -> JournalStorage:
    """The study's file, less the lock or half line that a kill or a full disk may have left."""
    with path.open("a+b") as file:
        content = path.read_bytes()
        is_study = b'{"op_code"'.startswith(content[:10])
        require(is_study, f"{path} is in the way, as it is no study: name another --out")
        file.truncate(content.rfind(b"\n") + 1)
    path.with_name(f"{path.name}.lock").unlink(missing_ok=True)  # claim keeps others out
    # The default lock is a symbolic link, which Windows lets few users make.
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))


def final_returns(jobs: list[Job]) -> Returns:
    """Those of the runs that have finished."""
    returns: Returns = {}
    for job in jobs:
        if "return" in (run := read_job(job.folder)):
            returns.setdefault(job.env_id, []).append(run["return"])
    return returns


class Search:
    """A study on disk. Each trial is the comparison `base`, with the trial's flags on its entry."""

    def __init__(self, base: Comparison, space: Space, runner: Runner, prune: bool) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.base = base
        self.space = space
        self.runner = runner
        self.prune = prune and not runner.scheduler  # a remote run's log comes back at its end
        self.env_ids = base.env_ids  # those that trials run on
        self.storage = open_journal(base.out / "study.log")
        self.study = self.open_study()
        if not self.scored():  # it has found nothing, perhaps for a cause that is now mended
            optuna.delete_study(study_name=NAME, storage=self.storage)
            self.study = self.open_study()
        self.require_same_settings()
        self.require_same_files([])
        # A sampler that always began from one seed would repeat its points after each stop.
        seed = len(self.study.trials)
        self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)

    def open_study(self) -> optuna.Study:
        return optuna.create_study(
            storage=self.storage,
            study_name=NAME,
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(UNPRUNED_TRIALS),
            load_if_exists=True,
        )

    def require_same_settings(self) -> None:
        """Trials compare only if all of these stay the same."""
        base, entry = self.base, self.space.entry
        now = {
            "--env-ids": base.env_ids,
            "--seeds": len(base.seeds),
            "--total-timesteps": base.total_timesteps,
            "--evaluations": base.evaluations,
            "--eval-episodes": base.eval_episodes,
            "--references values": base.references,
            "--time-limit": self.runner.time_limit,
            "--algo flags": entry.flags,
            "--search": self.space.described(),
            "code or named files": fingerprint(entry.source, [*base.files, *entry.files]),
        }
        now = json.loads(json.dumps(now))
        began = self.study.user_attrs.get("settings", now)
        base.inherits = "code or files" in began  # an earlier release began it
        if base.inherits:
            began |= released.search_settings(began, base.out, entry, base.files)
        began = now | began  # an older search noted fewer
        changed = " and ".join(name for name in now if began[name] != now[name])
        problem = f"--out {base.out} holds a search with other {changed}"
        require(not changed, f"{problem}: name another")
        self.study.set_user_attr("settings", began)

    def require_same_files(self, jobs: list[Job]) -> None:
        """Add what these jobs read to what the search has read, all of which must be unchanged."""
        known = self.study.user_attrs.get("reads", [])
        new = {tuple(pair) for job in jobs for pair in [*job.named, *reads_of(job.folder)]}
        reads = [*known, *map(list, sorted(new - set(map(tuple, known))))]
        name = first_changed(reads)
        require(not name, f"{name} changed after the search began: undo that, or use another --out")
        if reads != known:
            self.study.set_user_attr("reads", reads)

    def ended(self) -> list[FrozenTrial]:
        return self.study.get_trials(False, [TrialState.COMPLETE, TrialState.PRUNED])

    def scored(self) -> list[FrozenTrial]:
        """The trials that ran to their end. Earlier releases gave one that failed -inf."""
        complete = self.study.get_trials(False, [TrialState.COMPLETE])
        return [trial for trial in complete if trial.value != -math.inf]

    def best(self) -> FrozenTrial:
        """Of equals the earliest, so that the defaults win a tie."""
        return max(self.scored(), key=lambda trial: trial.values[0])

    def jobs_of(self, number: int, flags: str = "") -> list[Job]:
        """A trial's runs, seed by seed, so that every env is seen before any is repeated."""
        entry = self.space.entry.with_flags(f"trial {number}", flags)
        jobs = replace(self.base, entries=[entry], env_ids=self.env_ids).jobs()
        return sorted(jobs, key=lambda job: job.seed)

    def default_returns(self) -> Returns:
        """Run the first trial's jobs ahead of it."""
        jobs = self.jobs_of(0)
        self.runner.run_all(jobs)
        self.require_same_files(jobs)
        for run in (read_job(job.folder) for job in jobs):
            require(run["status"] != "unfinished", CUT_SHORT.format(run["reason"]))
        return final_returns(jobs)

    def default_flags(self) -> Json:
        """Start the defaults, to learn the values that their script chooses for this budget."""
        first, *_ = jobs = self.jobs_of(0)
        self.runner.submit(jobs)
        while first.folder in self.runner.running and not saved_flags(first.folder / "run"):
            self.runner.wait()
        return saved_flags(first.folder / "run")

    def enqueue(self, trials: int) -> int:
        """Line up the defaults, the trials that were cut short, and a grid if it is small.

        Gives the number of trials that the study is to have.
        """
        if not self.study.trials:
            self.study.enqueue_trial(self.space.defaults(self.default_flags()))
        study_id = self.storage.get_study_id_from_name(NAME)
        for cut in self.study.get_trials(states=[TrialState.RUNNING]):
            trial_id = self.storage.get_trial_id_from_study_id_trial_number(study_id, cut.number)
            self.storage.set_trial_state_values(trial_id, TrialState.WAITING)
        points = [x.system_attrs.get("fixed_params", x.params) for x in self.study.trials]
        known = {frozenset(point.items()) for point in points}
        grid = self.space.grid(points[0], trials - 1)
        for point in grid:
            if frozenset(point.items()) not in known:
                self.study.enqueue_trial(point)
        return len(self.study.trials) if grid else trials

    def start(self) -> tuple[optuna.Trial, list[Job]]:
        first = self.study.get_trials(deepcopy=False)[0]
        distributions = self.space.distributions
        if first.state == TrialState.WAITING:  # the sampler learns from those defaults that it can
            distributions = {x: distributions[x] for x in first.system_attrs["fixed_params"]}
        trial = self.study.ask(distributions)
        flags = self.space.flags(trial.params) if trial.number else ""
        trial.set_user_attr("flags", flags)
        # The same flags on the same seeds give the same runs, so a repeated point is not run again.
        twins = (x for x in self.scored() if x.params == trial.params)
        twin = next(twins, trial) if trial.number else trial
        jobs = self.jobs_of(twin.number, twin.user_attrs["flags"])
        self.runner.submit(jobs)
        return trial, jobs

    def progress(self, jobs: list[Job]) -> Iterator[Returns]:
        """For each evaluation, run after run: by env, the final returns so far and then its own."""
        finals: Returns = {}
        points = self.base.evaluations
        for job in jobs:
            final = read_job(job.folder).get("return")
            returns: list[float] = []
            for step, value in Log.read(job.folder / "run").points("step", "eval_return"):
                returns += [value] * (min(int(step) // self.base.eval_every, points) - len(returns))
            if final is not None:
                returns += [final] * (points - len(returns))
            earlier = finals.get(job.env_id, [])
            yield from (finals | {job.env_id: [*earlier, value]} for value in returns)
            if final is None:
                return
            finals[job.env_id] = [*earlier, final]

    def watch(self, trial: optuna.Trial, jobs: list[Job], judge: Judge) -> None:
        """Report the new evaluations, and stop the trial's runs if it is hopeless or has broken."""
        # It is judged once it is halfway on its last env: the first alone may be its weakest.
        first = (len(self.env_ids) - 0.5) * self.base.evaluations
        seen = self.study.get_trials(deepcopy=False)[trial.number].last_step or 0
        news = [(i, x) for i, x in enumerate(self.progress(jobs), 1) if i >= first and i > seen]
        for step, returns in news:
            trial.report(judge(returns), step)
        early = news and news[-1][0] < len(jobs) * self.base.evaluations
        if self.prune and early and trial.number and trial.should_prune():
            trial.set_user_attr("pruned", True)
        over = [read_job(job.folder) for job in jobs if job.folder not in self.runner.running]
        if "pruned" in trial.user_attrs or any("return" not in run for run in over):
            self.runner.dropped.update(job.folder for job in jobs)

    def fault_of(self, trial: optuna.Trial, runs: list[Json]) -> str:
        """Why a trial's runs did not all finish. It ends the command if the trial is blameless."""
        for run in runs:
            require(run["status"] != "skipped", f"--algo {self.space.entry.label}: {run['reason']}")
            if run["status"] in FAILURES:
                return f"{run['status']}: {run['reason']}"
        reason = next((run["reason"] for run in runs if run["reason"]), "")
        kills = trial.user_attrs.get("kills", 0) + (reason == KILLED)
        trial.set_user_attr("kills", kills)
        require(kills >= MOST_KILLS, CUT_SHORT.format(reason))
        return f"failed: {KILLED}"

    def conclude(self, trial: optuna.Trial, jobs: list[Job], judge: Judge) -> FrozenTrial:
        self.require_same_files(jobs)
        runs = [read_job(job.folder) for job in jobs]
        if all("return" in run for run in runs):
            return self.study.tell(trial, judge(final_returns(jobs)))
        if "pruned" not in trial.user_attrs:
            trial.set_user_attr("fault", self.fault_of(trial, runs))
        # As a pruned one, a trial that failed ranks below all that completed, and sets no median.
        return self.study.tell(trial, state=TrialState.PRUNED)

    def run(self, total: int, judge: Judge) -> Iterator[FrozenTrial]:
        """Bring the study to so many trials, and yield each as it ends."""
        to_start = total - len(self.ended())
        going: list[tuple[optuna.Trial, list[Job]]] = []
        while going or to_start > 0:
            while to_start > 0 and (not going or self.runner.has_room):
                going.append(self.start())
                to_start -= 1
            self.runner.wait()
            for trial, jobs in list(going):
                self.watch(trial, jobs, judge)
                if not any(job.folder in self.runner.running for job in jobs):
                    going.remove((trial, jobs))
                    yield self.conclude(trial, jobs, judge)
