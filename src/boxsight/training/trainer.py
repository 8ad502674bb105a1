"""The training loop, for every family: learn, score now and then, and keep the best."""

import math
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from boxsight.errors import TeamError, TrainingError
from boxsight.evaluation.result import Evaluation
from boxsight.interrupts import uninterrupted
from boxsight.runs.val import save_evaluation
from boxsight.training.display import Display
from boxsight.training.folders import WeightFiles
from boxsight.training.following import announce
from boxsight.training.history import Epoch, History
from boxsight.training.job import Job
from boxsight.training.learner import Diverged, Learner
from boxsight.training.loader import Loader
from boxsight.training.records import Records
from boxsight.training.resuming import State, Stopped, save_last
from boxsight.training.schedule import Clock, Schedule
from boxsight.training.validator import Validator
from boxsight.weights.saved import load_model, save_model
from boxsight.wording import plural, quoted

_SAVE_EVERY = 30.0  # seconds
_WRAP_UP = 2.0  # seconds for the last save, the curves and the report
_SCORING_SHARE = 0.04  # of a time budget
_IMAGES_BETWEEN_SCORES = 2000  # at least; they take many times as long as compiling the graph


class Trainer:
    def __init__(
        self,
        job: Job,
        loader: Loader,
        folder: Path,
        clock: Clock,
        display: Display,
        stopped: Stopped | None = None,
    ) -> None:
        self._job, self._loader, self._clock, self._display = job, loader, clock, display
        self._files, plan = WeightFiles(folder), job.plan
        self._validator = Validator(job, name=str(self._files.onnx))
        self._learner = Learner(job)
        if stopped:
            self._state = replace(stopped.state, plan=plan)
            self._learner.restore(stopped.tensors)
            clock.add(stopped.state.schedule.last_tick)
        else:
            steps = plan.steps(loader.batches.per_epoch)
            schedule = Schedule(steps, plan.minutes and 60 * plan.minutes)
            labels = job.splits.fingerprint(keypoints=bool(job.card.keypoints))
            self._state = State(plan, labels, schedule, History())
        self._schedule, self._history = self._state.schedule, self._state.history
        self._records = Records(folder, job, self._history, loader.batches.make(0, plan.recipe))
        self._best: Evaluation | None = None
        self._saved_at = self._scored_at = 0.0

    def run(self) -> Evaluation:
        """Train to the end, and give the best weights' evaluation."""
        with closing(self._records), closing(self._display):
            try:
                self._begin()
                self._learn()
                announce(self._job, None)
            except (KeyboardInterrupt, TeamError):
                with uninterrupted():  # torchrun signals the others when one has stopped
                    self._save()
                    self._records.draw_curves()
                    resume = f"boxsight train --resume {quoted(self._files.folder)}"
                    self._display.tell(f"To carry on: {resume}")
                raise
            except Diverged as error:
                announce(self._job, None)
                raise TrainingError(self._explain(error)) from error
            self._records.draw_curves()
        if self._best is None:  # they are from before it was resumed
            weights = load_model(self._files.best)[0].state_dict()
            self._validator.export(weights, self._files.onnx)
            self._best = self._validator.score(weights)
        save_evaluation(self._best, self._files.folder)
        return self._best

    def _begin(self) -> None:
        schedule, history, files = self._schedule, self._history, self._files
        if self._finished() and not history.open_steps:
            self._display.tell("This run had already finished")
        elif schedule.seconds:
            self._validator.rehearse(self._learner.average)
            self._leave_time_to_finish()
            overhead = self._clock() + schedule.reserve
            if not schedule.step and overhead > 0.75 * schedule.seconds:
                self._display.tell(
                    f"warning: setting up and scoring take {overhead:.0f} s,"
                    " which leaves little or no time to train; give more --minutes"
                )
        if (best := history.best) and best.step < schedule.step and not files.best.exists():
            self._display.tell(f"warning: the weights of epoch {best.number}, the best, are gone")
            history.kept_from = schedule.step
        schedule.last_tick = self._scored_at = self._clock()
        self._save()
        if not history.best:  # any that are here are another run's
            files.best.unlink(missing_ok=True)
            files.onnx.unlink(missing_ok=True)
        self._close_epoch_if_over()  # it may have been stopped in the middle of that

    def _learn(self) -> None:
        schedule, recipe = self._schedule, self._job.plan.recipe
        with closing(self._loader.feed(schedule, recipe)) as batches:
            while not self._finished():
                batch = next(batches)
                with uninterrupted():
                    announce(self._job, schedule)
                    losses = self._learner.step(batch, schedule.step, schedule.rate(recipe))
                    self._history.add(losses)
                    schedule.step += 1
                    schedule.tick(self._clock())
                title, losses = f"Epoch {len(self._history.epochs) + 1}", self._history.open_losses
                self._display.step(title, schedule.progress(schedule.step), losses)
                self._close_epoch_if_over()
                if self._clock() - self._saved_at > _SAVE_EVERY:
                    self._save()
        if not schedule.done:
            stalled = plural(self._history.stalled_for, "epoch")
            self._display.tell(f"Stopped early: no better score for {stalled}")

    def _finished(self) -> bool:
        patience = self._job.plan.patience
        return self._schedule.done or 0 < patience <= self._history.stalled_for

    def _close_epoch_if_over(self) -> None:
        schedule, history, plan = self._schedule, self._history, self._job.plan
        over = schedule.done or schedule.step % self._loader.batches.per_epoch == 0
        if not (over and history.open_steps):
            return
        number, rate = len(history.epochs) + 1, plan.peak_rate * schedule.rate(plan.recipe)
        epoch = Epoch(number, schedule.step, round(self._clock(), 1), rate, history.open_losses)
        evaluation = self._score() if schedule.done or self._score_is_due(number) else None
        with uninterrupted():
            history.close(epoch)
            if evaluation:
                epoch.ap, epoch.ap50 = evaluation.ap, evaluation.ap50
                epoch.keypoint_ap = evaluation.keypoint_ap
                epoch.keypoint_ap50 = evaluation.keypoint_ap50
                self._best = evaluation if history.best is epoch else self._best
                self._save()
                self._display.epoch(epoch, best=history.best is epoch)
            self._records.log(epoch)

    def _score_is_due(self, epoch: int) -> bool:
        plan, splits = self._job.plan, self._job.splits
        since = epoch - (scored[-1].number if (scored := self._history.scored) else 0)
        if 0 < plan.patience <= since:
            return True
        if plan.epochs is None:
            assert self._schedule.seconds
            cost, now = self._validator.seconds, self._clock()
            worth_it = (now - self._scored_at) * _SCORING_SHARE > cost or epoch == 1
            return worth_it and self._schedule.seconds - now > 10 * cost
        # By counts alone, so that a slow machine keeps the same weights as a fast one.
        images = max(_IMAGES_BETWEEN_SCORES, 8 * len(splits.val))
        every = min(math.ceil(images / len(self._job.views.split)), max(plan.epochs // 10, 1))
        return epoch == 1 or epoch % every == 0

    def _score(self) -> Evaluation:
        self._require_sound_weights()
        evaluation = self._validator.score(self._learner.average)
        self._scored_at = self._clock()
        self._leave_time_to_finish()
        return evaluation

    def _leave_time_to_finish(self) -> None:
        self._schedule.reserve = self._validator.seconds + _WRAP_UP

    def _save(self) -> None:
        """`last` goes first: if the best's files are cut short, resuming writes them again."""
        self._require_sound_weights()
        weights, card, best = self._learner.average, self._job.card, self._history.best
        with uninterrupted():
            save_last(self._files.last, self._state, self._learner, card)
            if best and best.step == self._schedule.step:
                save_model(self._files.best, weights, card)
                self._validator.export(weights, self._files.onnx)
            self._records.write_results()
        self._saved_at = self._clock()

    def _require_sound_weights(self) -> None:
        if not self._learner.is_sound():
            raise Diverged("a weight is no longer a number")

    def _explain(self, error: Diverged) -> str:
        with suppress(OSError):
            self._records.draw_curves()
        step, epoch = self._schedule.step + 1, len(self._history.epochs) + 1
        kept = self._files.best if self._history.best else self._files.last
        return (
            f"{error} at step {step:,}, in epoch {epoch}."
            f" Try an lr0 below {self._job.plan.recipe.lr0:g}, or --precision fp32."
            f" The last good weights are {kept}"
        )
