"""The one attack job: run an attack on a model, and evaluate its predictor at given steps."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from gausslock.attacks.attack import Attack, AttackContext
from gausslock.attacks.catalogue import PAPER_FULL
from gausslock.attacks.model_attack import ModelAttack
from gausslock.data.dataset import Dataset
from gausslock.errors import DivergedError
from gausslock.experiments.evaluator import DatasetScores, Evaluator
from gausslock.experiments.job import Job, JobInputs, Timing, WorkerContext
from gausslock.experiments.lock_job import LockJob
from gausslock.experiments.timing import TIMED_STEPS, WARMUP_STEPS, measure_step_seconds
from gausslock.metrics.image_quality import Metric, compute_psnr, compute_ssim
from gausslock.models.generator import Generator
from gausslock.training.inference import Predictor
from gausslock.training.logs import format_log_line

NO_ATTACK = ModelAttack(name="no attack")


@dataclass(frozen=True, kw_only=True)
class EvaluationPoint:
    step: int
    seconds: float
    """Spent on the attack's set-up and training so far, without evaluation."""
    scores: list[DatasetScores]
    """One for each of the job's `datasets`."""
    is_scheduled: bool = True
    """False for the last finite weights of a run that diverged between two evaluation steps."""


@dataclass(frozen=True, kw_only=True)
class AttackOutcome:
    points: list[EvaluationPoint] = field(default_factory=list)
    """It is empty if the attack was skipped, or if its lock diverged."""
    final_scores: list[DatasetScores] = field(default_factory=list)
    """One for each of the job's `final_datasets`."""
    steps_run: int = 0
    zero_gradient_steps: int = 0
    diverged: bool = False
    skip_reason: str | None = None
    log: str = ""


@dataclass(frozen=True, kw_only=True)
class AttackJob(Job[AttackOutcome]):
    outcome_type: ClassVar[type] = AttackOutcome

    model: str | LockJob
    """A key of the context's models, or the job that makes the locked model."""
    attack: Attack = NO_ATTACK
    targets: Dataset
    sources: Dataset
    """The attacker's training objects."""
    datasets: tuple[Dataset, ...]
    """Evaluated at each of `evaluation_steps`. The run ends at the last of those."""
    evaluation_steps: tuple[int, ...] = (0,)
    final_datasets: tuple[Dataset, ...] = ()
    stop_psnr: tuple[float, ...] = ()
    """The run also ends once one of the first `datasets` reaches its entry here."""
    report_ssim: bool = False
    report_lpips: bool = False
    """It has no effect unless the worker context has LPIPS."""
    preview_count: int = 1
    seed: int = 0

    @property
    def label(self) -> str:
        return self.attack.get_label()

    @property
    def prerequisite(self) -> Job[Any] | None:
        return self.model if isinstance(self.model, LockJob) else None

    def run(self, context: WorkerContext, inputs: JobInputs) -> AttackOutcome:
        if isinstance(self.model, str):
            model = context.models[self.model]
        elif inputs.prerequisite.divergence:
            return AttackOutcome(diverged=True)
        else:
            model = inputs.prerequisite.create_model(context.original)
        attack_context = self._create_attack_context(context, model)
        if reason := self.attack.find_unsupported_reason(attack_context):
            return AttackOutcome(skip_reason=reason)

        # The time spent in evaluation is added to `start_time`, so that it is not counted.
        start_time, log_lines = time.monotonic(), []
        session = self.attack.start(attack_context, self.evaluation_steps[-1], self.seed)
        points: list[EvaluationPoint] = []

        def evaluate_step(step: int) -> bool:
            """Return whether the run should stop."""
            nonlocal start_time
            seconds = time.monotonic() - start_time
            scores = self._evaluate_datasets(context, session.predictor, self.datasets)
            is_scheduled = step in self.evaluation_steps
            points.append(
                EvaluationPoint(
                    step=step, seconds=seconds, scores=scores, is_scheduled=is_scheduled
                )
            )
            log_lines.append({"step": step, "psnr": [dataset.psnr for dataset in scores]})
            start_time = time.monotonic() - seconds
            return any(s.psnr >= limit for s, limit in zip(scores, self.stop_psnr, strict=False))

        zero_gradient_steps, diverged = 0, False
        if not evaluate_step(0) and session.trainer:
            try:
                for result in session.trainer.iterate_steps(self.label):
                    zero_gradient_steps += result.gradient_norm == 0
                    log_lines.append(asdict(result))
                    if result.step in self.evaluation_steps and evaluate_step(result.step):
                        break
            except DivergedError:
                diverged = True
                # The failed step changed nothing, so the last finite weights can still be scored.
                if session.trainer.completed_steps > points[-1].step:
                    evaluate_step(session.trainer.completed_steps)
        return AttackOutcome(
            points=points,
            final_scores=self._evaluate_datasets(context, session.predictor, self.final_datasets),
            steps_run=session.trainer.completed_steps if session.trainer else 0,
            zero_gradient_steps=zero_gradient_steps,
            diverged=diverged or not all(scores.is_finite for scores in points[-1].scores),
            log="".join(map(format_log_line, log_lines)),
        )

    def measure_timing(self, context: WorkerContext) -> Timing:
        """Time full fine-tuning of the original model, which stands for every attack."""
        attack_context = self._create_attack_context(context, context.original)
        session = PAPER_FULL.start(attack_context, WARMUP_STEPS + TIMED_STEPS, self.seed)
        assert session.trainer
        step_seconds, start_time = measure_step_seconds(session.trainer), time.monotonic()
        self._evaluate_datasets(context, session.predictor, self.datasets)
        return Timing(step_seconds, time.monotonic() - start_time)

    def count_work(self, context: WorkerContext) -> tuple[int, int]:
        return self.evaluation_steps[-1], len(self.evaluation_steps)

    def _create_attack_context(self, context: WorkerContext, model: Generator) -> AttackContext:
        return AttackContext(
            model=model,
            runtime=context.runtime,
            targets=self.targets,
            sources=self.sources,
            lpips=context.lpips,
            public_base=context.models.get("public_base"),
        )

    def _evaluate_datasets(
        self, context: WorkerContext, predictor: Predictor, datasets: tuple[Dataset, ...]
    ) -> list[DatasetScores]:
        metrics: dict[str, Metric] = {"psnr": compute_psnr}
        if self.report_ssim:
            metrics["ssim"] = compute_ssim
        if self.report_lpips and context.lpips:
            metrics["lpips"] = context.lpips
        evaluator = Evaluator(context.original.rig, context.runtime, metrics, self.preview_count)
        return [evaluator.evaluate(predictor, dataset) for dataset in datasets]
