"""`Study`: a learner that is asked for trials, and told their values whenever they come."""

import re
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lpmdp._base.arrays import Floats, Ints, Rng
from lpmdp._base.display import frame_card
from lpmdp._base.errors import ModelError, as_count, collected_warnings
from lpmdp._base.parallel import entropy_of
from lpmdp.data.observations import Observations, check_observations
from lpmdp.exact.evaluation import occupancy
from lpmdp.gym.spaces import is_environment
from lpmdp.inference.features import Features, as_features
from lpmdp.learners.driver import ending_policy
from lpmdp.learners.history import Learned, with_arrays
from lpmdp.learners.learn import as_learner, check_learnable, default_learner
from lpmdp.learners.protocol import Learner
from lpmdp.model.constraint import Constraint, as_constraints
from lpmdp.model.mdp import MDP, signed
from lpmdp.model.policy import Policy
from lpmdp.saved.files import from_bytes, to_bytes
from lpmdp.study import answers
from lpmdp.study.course import STATUSES, TOLD, Course, copied
from lpmdp.study.journal import UNASKED, Event, FileJournal, Journal, Snapshot
from lpmdp.study.setup import Setup
from lpmdp.tables.table import Columns, FilePath, Sheets

if TYPE_CHECKING:
    import pandas as pd

MOST_TRIALS = 10_000_000  # in one call


class Study:
    """Learning from samples that come back late, in any order, or not at all.

    `ask` hands out numbered trials, and `tell` takes their values. With a `path`, the study lives
    in that file: a call that has returned is safe from a crash, and several processes on one
    machine may ask and tell at once. A call that is refused changes nothing.

    Parameters
    ----------
    mdp : MDP
        Its costs, if it has any, are never shown to the learner.
    learner : str or Learner
        One that may sample any pair: "focused-psgd" (the default), "psgd", "plug-in", "adaptive",
        an options object such as `Adaptive(0.1)`, or your own with `propose` and `update`.
    path : str or path
        A new file to keep the study in. `Study.open` goes on with it.
    observations : Observations
        Earlier samples to build on. They are copied.
    features, constraints
        As in `learn`.
    rng : seed or numpy.random.Generator
        With the same seed and the same calls, a study asks for the same trials.

    Attributes
    ----------
    mdp : MDP
    path : pathlib.Path or None

    Raises
    ------
    ModelError
        If the learner must walk, or a file exists at `path`.

    Examples
    --------
    >>> study = lpmdp.Study(lpmdp.envs.ring().without_costs(), rng=0)
    >>> trials = study.ask(600)
    >>> costs = np.random.default_rng(0).normal(trials["state"])
    >>> study.tell(trials["trial"][:500], costs[:500])
    >>> study
    Study(500 samples, 100 trials pending)
    >>> study.tell(trials.assign(cost=costs))
    >>> study.policy(2)
    'anticlockwise'
    """

    def __init__(
        self,
        mdp: MDP,
        learner: str | Learner | None = None,
        *,
        path: FilePath | None = None,
        observations: Observations | None = None,
        features: Features = None,
        constraints: Iterable[Constraint] = (),
        rng: Rng = None,
    ):
        if isinstance(mdp, str | Path) or is_environment(mdp):
            raise ModelError(
                "A study needs a model, such as one from read_csv or from_gymnasium. To go on "
                "with a study's file, use Study.open(path)."
            )
        check_learnable(mdp)
        if observations is not None:
            check_observations(mdp, observations)
        setup = Setup(
            mdp,
            as_learner(default_learner(can_draw=True) if learner is None else learner),
            Observations(mdp) if observations is None else copied(observations),
            as_features(mdp, features),
            with_arrays(mdp, as_constraints(constraints)),
            entropy_of(rng),
        )
        course = Course(setup)  # whatever the learner refuses, it does so before a file is made
        journal = Journal() if path is None else FileJournal.create(path, setup.to_bytes())
        self.__setstate__((setup, journal))
        self._course: Course | None = course

    @classmethod
    def open(cls, path: FilePath, learner: str | Learner | None = None) -> "Study":
        """The study in a file, as it was left. Opening runs no code from the file.

        Parameters
        ----------
        path : str or path
        learner : str or Learner
            To use in place of the one in the file. A learner with code of your own must be given.

        Returns
        -------
        Study

        Raises
        ------
        ModelError
            If the file is damaged, is no study, or is from a newer release.
        OSError
            If the file cannot be opened.
        """
        journal = FileJournal(path)
        chosen = None if learner is None else as_learner(learner)
        study = object.__new__(cls)
        study.__setstate__((Setup.from_bytes(journal.setup, journal.path.name, chosen), journal))
        with study._now():
            return study

    def __getstate__(self) -> tuple[Setup, Journal]:
        return self._setup, self._journal

    def __setstate__(self, state: tuple[Setup, Journal]) -> None:
        self._setup, self._journal = state
        self.mdp = self._setup.mdp
        self.path = self._journal.path
        self._course = None
        self._lock = threading.RLock()

    def ask(self, n: int = 1) -> "pd.DataFrame":
        """New trials to run, chosen with those that are pending in mind.

        There are fewer than `n` only if the learner wants no more, as `Adaptive` with its proof.

        Parameters
        ----------
        n : int
            At most ten million.

        Returns
        -------
        pandas.DataFrame
            Columns trial (a number, counted from 0), state and action.
        """
        if as_count("n", n, least=0) > MOST_TRIALS:
            raise ModelError(f"n is {n:,}; ask for at most {MOST_TRIALS:,} trials at a time.")
        with self._now(is_turn=True) as course, self._changing():
            pairs = course.propose(int(n))
            numbers = course.trials.count + np.arange(len(pairs))
            self._record(course, Event("ask", numbers, pairs))
        return self._frame(numbers, pairs)

    def tell(
        self,
        numbers: Any,
        values: Any = None,
        *,
        columns: Columns = None,
        sheet: Sheets = None,
        encoding: str = "utf-8",
        decimal: str | None = None,
    ) -> None:
        """Learn from the values of some trials, as `tell(numbers, values)` or `tell(table)`.

        A table has a column `cost` or `reward`, and `trial` or else `state` and `action`. A row
        with no trial is a measurement that nobody asked for. A blank value leaves its trial
        pending, and a trial that is told the same value again changes nothing.

        Parameters
        ----------
        numbers : list of int, DataFrame, str or path
            Any of the trials, cancelled ones too; or a frame, a CSV file or a workbook.
        values : list of float
            The cost or reward of each.
        columns, sheet, encoding, decimal
            As in `read_observations`.

        Raises
        ------
        ModelError
            If a trial is unknown or has another value already, or a value is no number. It names
            the row, and nothing of the call is kept.
        """
        if values is None:
            given = answers.from_table(numbers, self.mdp, columns, sheet, encoding, decimal)
        else:
            given = answers.from_numbers(numbers, values, self.mdp.sense)
        if len(given.values) > MOST_TRIALS:
            raise ModelError(f"Tell at most {MOST_TRIALS:,} values at a time.")
        with self._now(is_turn=True) as course:
            event = answers.tell_event(given, self.mdp, course.trials, self._journal.events)
            self._record(course, event)

    def cancel(self, numbers: Any) -> None:
        """Stop waiting for some trials, so that the learner may ask for their pairs again.

        Parameters
        ----------
        numbers : list of int, or DataFrame
            Pending trials, or a frame of them such as `pending`.

        Raises
        ------
        ModelError
            If a trial is unknown, or has been told.
        """
        given = answers.trial_numbers(numbers)
        with self._now(is_turn=True) as course:
            self._record(course, answers.cancel_event(given, course.trials))

    @property
    def pending(self) -> "pd.DataFrame":
        """The trials that are neither told nor cancelled, in a frame like that of `ask`."""
        with self._now() as course:
            numbers = course.trials.waiting()
            return self._frame(numbers, course.trials.pairs[numbers])

    @property
    def policy(self) -> Policy:
        """The best policy so far. It is deterministic, unless there are constraints."""
        with self._now() as course:
            return ending_policy(course.task, course.now().policy)

    @property
    def occupancy(self) -> Floats:
        """The visits to each of `mdp.pairs`, from `mdp.start`, of the policy to run next.

        That is the randomised policy of a PSGD learner's iterate, and any other's `policy`.
        """
        with self._now() as course:
            randomised = getattr(course.run, "stochastic_policy", None)
            return occupancy(course.task.mdp, self.policy if randomised is None else randomised)

    @property
    def observations(self) -> Observations:
        """A copy of the tally of all samples, earlier ones too. Only `tell` adds to a study."""
        with self._now() as course:
            return copied(course.observations)

    def result(self) -> Learned:
        """All that has been learned so far, as from `learn`. The study can go on afterwards.

        Returns
        -------
        Learned
        """
        with self._now() as course:
            return course.result()

    def to_frame(self) -> "pd.DataFrame":
        """A row for each trial, and then one for each measurement that nobody asked for.

        Returns
        -------
        pandas.DataFrame
            Columns trial, state, action, cost or reward, and status: pending, told or cancelled.
        """
        with self._now() as course:
            trials = course.trials
            asked = trials.count
            pairs, costs = [trials.pairs[:asked]], [trials.costs[:asked]]
            for event in self._journal.events:
                if event.kind == "tell":
                    pairs.append(event.pairs[event.trials == UNASKED])
                    costs.append(event.costs[event.trials == UNASKED])
            rows = np.arange(sum(map(len, pairs)))
            frame = self._frame(rows, np.concatenate(pairs))
            frame[self.mdp.sense] = signed(self.mdp, np.concatenate(costs))
            status = np.append(trials.status[:asked], np.full(len(rows) - asked, TOLD))
        frame["trial"] = frame["trial"].astype("Int64").where(rows < asked)
        return frame.assign(status=np.array(STATUSES)[status])

    def _frame(self, numbers: Ints, pairs: Ints) -> "pd.DataFrame":
        frame = self.mdp.space.pair_frame(pairs)
        # A named tuple's field must not pass for one of the study's own columns.
        frame = frame.rename(columns={name: f"state_{name}" for name in ("trial", "status")})
        frame.insert(0, "trial", np.array(numbers))
        return frame

    @contextmanager
    def _now(self, is_turn: bool = False) -> Iterator[Course]:
        """The course after every event, other processes' too. In a turn, they can add no more."""
        with self._lock, self._journal.turn() if is_turn else nullcontext():
            with self._changing():
                self._course = self._caught_up(self._course)
            yield self._course

    def _caught_up(self, course: Course | None) -> Course:
        events = self._journal.events
        snapshot = self._journal.refresh(self._maker, 0 if course is None else course.events)
        with collected_warnings():
            if snapshot is not None:
                with suppress(Exception):  # it is only a short cut, and the events say all
                    kept = from_bytes(snapshot.archive, "The snapshot")
                    course = Course(self._setup, events[: snapshot.events], kept)
            course = course or Course(self._setup)
        course.follow(events)
        return course

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """A run that is stopped half-way is dropped. The next call rebuilds it from the events."""
        try:
            yield
        except BaseException:
            self._course = None
            raise

    def _record(self, course: Course, event: Event) -> None:
        """The learner goes first, so that the journal holds nothing that it would refuse."""
        if not len(event.pairs):
            return
        with self._changing():
            course.apply(event)
            kept = course.snapshot() if event.kind == "tell" and self.path is not None else None
            short_cut = Snapshot(course.events, self._maker, to_bytes(kept)) if kept else None
            self._journal.add(event, short_cut)

    @property
    def _maker(self) -> str:
        version = import_module("lpmdp").__version__
        learner = self._setup.learner
        options = re.sub(r" at 0x\w+", "", repr(learner))
        return f"{version} {type(learner).__name__} {zlib.crc32(options.encode()):08x}"

    def _facts(self) -> dict[str, str]:
        with self._now() as course:
            samples = course.observations.count.sum()
            return {"samples": f"{samples:,}", "trials pending": f"{course.trials.pending.sum():,}"}

    def __repr__(self) -> str:
        facts = [f"{count} {name}" for name, count in self._facts().items()]
        return f"Study({', '.join(facts + ([] if self.path is None else [repr(self.path.name)]))})"

    def _repr_html_(self) -> str:
        file = {} if self.path is None else {"file": self.path.name}
        return frame_card("Study", self._facts() | file, self.pending)
