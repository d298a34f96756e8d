"""One candidate against the trials: the calls, and the checks on each."""

import contextlib
import math
from collections.abc import Callable

from ...schemas import Errors, Hardware, KernelProfile, Precision
from ..build.extension import Entry
from ..candidate.protocol import Answer, CallForward, Deliver, End, Instantiate, LoadCandidate, Manner, Trace, UseArena
from ..device.cpu_threads import current_core
from ..device.models import state_of
from ..device.tensors import Tensors
from ..refusal import Refusal, Unsteady
from .bounds import MEANINGLESS, ORDER
from .calibration import Trial
from .candidate_process import CandidateOutOfMemory, CandidateProcess
from .compare import Distance, share_off
from .hardware import release_memory
from .mismatch import describe_mismatch
from .owner import Owner
from .reference import UPDATED, checksums
from .steps import nearest_right_answer
from .trials import OTHER_CAUSES, TrialSet
from .weight_sets import INITIAL, WeightSet

_OWN_ELEMENTS = 0.01
_NOT_ITS_OWN = "PyTorch's operators, cuBLAS and cuDNN may be mixed in, but a kernel in the file must do real work"
_MISSES_WEIGHTS = (
    "It is right on such inputs with the initial weights. Others are loaded after construction: use all of them, "
    "and derive nothing from them in __init__."
)
_UNSTEADY = (
    "It was right when it was called again on the same inputs. Look for a race, such as a buffer that is reused while "
    "it is still read, or for state that one call leaves to the next."
)


class CorrectnessCheck:
    def __init__(self, trials: TrialSet, candidate: CandidateProcess, frugal: bool) -> None:
        """A frugal check gives device memory back after each step, because both sides cannot hold theirs at once."""
        self.trials, self.reference, self.candidate = trials, trials.reference, candidate
        self._usual, self.frugal = trials, frugal
        self.head_start_ms, self.core = 0.0, current_core()
        self.last_call_ms = 0.0
        self.precision: Precision = "fp32"
        self.stale_buffers: set[str] = set()
        self._unmatched: tuple[str, ...] = ()
        self._renamed: dict[str, str] = {}
        self._tried: list[str] = []
        self._worst = (Distance(0, 0), 0.0)
        self._instances: set[WeightSet] = set()
        self._called: set[WeightSet] = set()
        self._witnesses: list[tuple[TrialSet, Trial]] = []
        self._operators: frozenset[str] = frozenset()
        self._alone = False

    def load(self, entry: Entry, hardware: Hardware, owner: Owner) -> None:
        reference, settings = self.reference, self.reference.settings
        job = LoadCandidate(
            code=entry.code,
            neighbours=reference.neighbours,
            compiled=entry.compiled,
            hardware=hardware,
            settings=settings,
            init_inputs=reference.pickled_init_inputs(),
            init_seed=reference.init_seed,
            born_on=reference.born_on,
            default_device=reference.default_device,
        )
        self.candidate.load(job, lambda wanted: owner.compile(wanted, entry.variant))
        self._share_arena()
        self._instantiate(INITIAL)  # First, since equal values from the same seed tell which weight is which.

    def turn_to(self, trials: TrialSet) -> None:
        """To those of other sizes. The candidate keeps its models, with whatever they have cached."""
        if trials is not self.trials:
            self.trials, self.reference = trials, trials.reference
            self._share_arena()

    def check_all(self, after_the_first: Callable[[Trial], None]) -> None:
        for number, trial in enumerate(self.trials.checks(with_nudges=True)):
            try:
                self._check_watched(trial)
            except Refusal as refusal:
                if refusal.status == "incorrect" and not self._tried and self._is_right_untrained():
                    raise Refusal("incorrect", f"{refusal.detail}\n{_MISSES_WEIGHTS}") from None
                raise
            if not number:
                after_the_first(trial)
        if not self._alone and not self._witnesses:
            raise Refusal("no_kernel", f"its kernels only copy or cast values, or change nothing. {_NOT_ITS_OWN}")
        first = self.trials.first()
        assert first is not None
        self._check_fenced(first, "end")
        self._check_fenced(self.trials.own() or first, "start")

    def check(self, trial: Trial, manner: Manner, fenced_at: End | None = None, warm_up: bool = False) -> Answer:
        truth = self.trials.stage(trial)
        buffers = () if trial.harsh or trial.weights in self._called else tuple(trial.buffers)
        self._called.add(trial.weights)
        answer = self.call(trial.weights, manner, fenced_at, warm_up)
        if answer.trace.tf32_convolution and self.reference.settings.precision != "fp32":
            self.lower_precision("reduced")
        found = self.deliver(buffers, release=self.frugal).buffers
        self.judge_outputs(trial, self.results(), truth, manner, fenced_at)
        self.require_unchanged(trial.checksums)
        self._tried.append(trial.name)
        for name in buffers:
            expected, theirs = trial.buffers[name], found.get(name, (math.nan, math.nan))
            if not all(abs(a - b) <= 5e-3 * expected[0] for a, b in zip(theirs, expected, strict=True)):
                self.stale_buffers.add(name)
        return answer

    def call(self, weights: WeightSet, manner: Manner, fenced_at: End | None = None, warm_up: bool = False) -> Answer:
        self.reference.give_way()
        self._instantiate(weights)
        if self.frugal and manner != "timed":
            release_memory()
        if manner in ("traced", "sabotaged"):
            # A kernel gets no credit for values that were there before, as an earlier candidate's may be.
            self.reference.arena.clear(self.reference.output_slots)
        slots = self.reference.input_slots
        request = CallForward(weights.name, slots, manner, self.core, self.head_start_ms, fenced_at, warm_up)
        answer = self.candidate.ask(request)
        self.last_call_ms = self.candidate.last_ms
        return answer

    def deliver(self, buffers: tuple[str, ...] = (), release: bool = False) -> Answer:
        harsh = {weights for weights in self._instances if weights.change}
        self._instances -= harsh
        return self.candidate.ask(Deliver(buffers, release, drop=tuple(weights.name for weights in harsh)))

    def results(self) -> Tensors:
        return self.reference.arena.tensors(self.reference.result_slots)

    def judge_outputs(
        self, trial: Trial, results: Tensors, truth: Tensors, manner: Manner, fenced_at: End | None = None
    ) -> None:
        found = trial.distances(results, truth)
        precision = self.trials.grade(trial, found, self.precision)
        if precision is None and (nearest := nearest_right_answer(self.reference, trial, results, truth)) is not truth:
            truth, found = nearest, trial.distances(results, nearest)
            precision = self.trials.grade(trial, found, self.precision)
        if precision is None:
            moved = not trial.harsh and (manner == "timed" or fenced_at is not None)
            detail = self._explain(trial, results, truth, found, moved)
            if self._tried and self._is_right_again(trial, manner, fenced_at):
                raise Unsteady("incorrect", f"{detail}\n{_UNSTEADY}")
            raise Refusal("incorrect", detail)
        self.lower_precision(precision)
        for name, distance in found.items():
            if not trial.harsh and self._worst[0].rms <= distance.rms and distance.max < math.inf:
                self._worst = distance, trial.evidence[name].strict.rms

    def require_unchanged(self, before: dict[str, int]) -> None:
        protected = {n: one for n, one in self.trials.staged().items() if n not in self.reference.changed_inputs}
        if changed := [name for name, now in checksums(protected).items() if before[name] != now]:
            raise Refusal("incorrect", f"it changes its input {changed[0]}; write to a new tensor instead")

    def lower_precision(self, precision: Precision) -> None:
        self.precision = max(self.precision, precision, key=ORDER.index)

    def profile(self, trial: Trial) -> tuple[KernelProfile, ...]:
        """On the inputs of the last call, which were like this trial's."""
        answer = self.call(trial.weights, "profiled")
        if not any(kernel.own for kernel in answer.kernels):
            detail = "its own kernels stopped running after some calls, or when an input came again"
            raise Refusal("no_kernel", f"{detail}. {_NOT_ITS_OWN}")
        self._follow_new_path(trial, answer.trace)
        return tuple(sorted(answer.kernels, key=lambda kernel: -kernel.ms))

    def require_dependence(self) -> None:
        """Spoil whatever its kernels write: the result must suffer. Done last, since it may not survive that."""
        for trials, trial in self._witnesses:
            self.turn_to(trials)
            truth = self.trials.stage(trial)
            try:
                self.call(trial.weights, "sabotaged")
                self.deliver()
            except CandidateOutOfMemory:
                raise
            except Refusal:
                return
            results, usual = self.results(), 2 * self._worst[0].max + 1e-6
            # An update may be as small as one row of a cache.
            least = {name: 1e-12 if name.startswith(UPDATED) else _OWN_ELEMENTS for name in truth}
            if all(share_off(results[name], truth[name], trial.scales[name], usual) < least[name] for name in truth):
                detail = f"on {trial.description}, the result does not depend on what its kernels write"
                raise Refusal("no_kernel", f"{detail}. {_NOT_ITS_OWN}")

    def errors(self) -> Errors:
        worst, pytorch = self._worst
        return Errors(rms=worst.rms, max=worst.max, pytorch_rms=pytorch, trials=tuple(dict.fromkeys(self._tried)))

    def _share_arena(self) -> None:
        reference = self.reference
        layout = UseArena(
            reference.arena.size,
            reference.arguments,
            reference.output_slots,
            reference.outputs_last,
            reference.changed_inputs,
        )
        self.candidate.ask(layout, reference.arena.file)

    def _instantiate(self, weights: WeightSet) -> None:
        """A model for each set of weights, so that it may keep whatever it derives from them in its first call."""
        if weights not in self._instances:
            reference = self.reference
            reference.arena.put(reference.weight_slots, state_of(reference.model(weights)))
            if self.frugal:
                reference.drop_harsh_weights()
                release_memory()
            answer = self.candidate.ask(Instantiate(weights.name, reference.weight_slots, reference.parameters))
            self._unmatched, self._renamed = answer.unmatched, answer.renamed
            self._instances.add(weights)

    def _check_watched(self, trial: Trial) -> None:
        settled = self._alone or bool(self._witnesses)
        trace = self.check(trial, "watched" if settled else "traced").trace
        if not trace.ran:
            raise Refusal("no_kernel", f"no kernel of its own ran on {trial.description}. {_NOT_ITS_OWN}")
        if settled:
            return self._follow_new_path(trial, trace)
        self._operators |= trace.operators
        if self.trials.is_telling(trial):
            self._require_unlike(trial, trace)
            self._alone = trace.alone and not trace.likeness
            self._witnesses += [(self.trials, trial)] if trace.wrote and not self._alone else []

    def _is_right_untrained(self) -> bool:
        """Only for the feedback, so no failure here may replace the verdict."""
        with contextlib.suppress(*OTHER_CAUSES):
            if not self._unmatched and (trial := self.trials.untrained()):
                self.check(trial, "watched")
                return True
        return False

    def _is_right_again(self, trial: Trial, manner: Manner, fenced_at: End | None) -> bool:
        """It is incorrect either way, so no failure here may replace the verdict."""
        with contextlib.suppress(*OTHER_CAUSES):
            truth = self.trials.stage(trial)
            self.call(trial.weights, manner, fenced_at)
            self.deliver(release=self.frugal)
            return self.trials.grade(trial, trial.distances(self.results(), truth), self.precision) is not None
        return False

    def _check_fenced(self, trial: Trial, end: End) -> None:
        try:
            self.check(trial, "watched", end)
        except CandidateOutOfMemory:
            raise
        except Refusal as refusal:
            if refusal.status != "runtime_error":
                raise
            cause = f"it reads or writes past the {end} of a tensor: it failed once each lay next to unmapped memory"
            raise Refusal("runtime_error", f"{cause}\n{refusal.detail}") from None

    def _follow_new_path(self, trial: Trial, trace: Trace) -> None:
        """Operators that no traced call used may be a fallback, so this trial must pass the same tests."""
        if not trace.operators <= self._operators:
            self._operators |= trace.operators
            # Other inputs in between, or a kernel would seem to change nothing in a workspace that it keeps.
            self.trials.put_other_than(trial)
            self.call(trial.weights, "watched")
            self.deliver(release=self.frugal)
            self._require_unlike(trial, self.check(trial, "traced").trace)
            if self.trials is self._usual or self.trials.is_telling(trial):  # At size 1, the output may be constant.
                self._witnesses.insert(0, (self.trials, trial))

    def _require_unlike(self, trial: Trial, trace: Trace) -> None:
        if trace.likeness > trial.likeness and not trace.alone:
            detail = f"on {trial.description}, PyTorch or a library computes the result without it"
            raise Refusal("no_kernel", f"{detail}. {_NOT_ITS_OWN}")

    def _explain(self, trial: Trial, results: Tensors, truth: Tensors, found: dict[str, Distance], moved: bool) -> str:
        accepted = {name: self.trials.accepted(one.without_overflow) for name, one in trial.evidence.items()}
        widest = {name: [one for one in each.values() if one.rms <= MEANINGLESS][-1] for name, each in accepted.items()}
        name = min(found, key=lambda name: found[name].within(widest[name]))
        mismatch = describe_mismatch(results[name], truth[name], trial.scales[name], widest[name])
        what = f"{name}, which the reference updates in place," if name.startswith(UPDATED) else f"output {name}"
        lines = [f"{what if name else 'the output'} is wrong on {trial.description}: {mismatch}."]
        if moved:
            lines.append("Earlier calls were right. Compute every result anew, and keep no pointer: addresses change.")
        elif self._tried:
            lines.append(f"It was right on: {', '.join(dict.fromkeys(self._tried))}.")
        if self._unmatched:
            lines.append(f"It has no parameter of the name or shape of {', '.join(self._unmatched[:5])}.")
        if guesses := [f"{theirs} into {ours}" for theirs, ours in self._renamed.items()]:
            lines.append(f"Names differ, so these were copied by order and shape: {', '.join(guesses[:8])}.")
        return "\n".join(lines)
