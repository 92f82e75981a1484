"""Watching an external trainer from a thread, since it may hang, never end, or catch the exceptions of its envs."""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, Self

from ..errors import Finding, InputError, RewardFault
from ..reward.sandbox import FILENAME
from ..status import heartbeat
from ..task.settings import Task
from .gym_env import BAD_TRAINER, places_in
from .step_log import StepLog

_TICK_SECONDS = 0.1
# After a fault in one of its envs, a trainer has this long to end by itself.
_GRACE_SECONDS = 2.0
# Gradient steps keep a trainer alive for up to this many times `stall_seconds` after its last env step.
_LONGEST_UPDATE = 15
# A trainer may round its budget up to whole rollouts, and evaluate in envs of its own.
_MOST_BUDGETS, _SLACK_STEPS = 4, 50_000


def too_many_steps(task: Task, budget: int, steps: int) -> InputError | None:
    if steps <= (limit := _MOST_BUDGETS * budget + _SLACK_STEPS):
        return None
    problem = f"was asked for {budget:,} steps, and went on past {limit:,}"
    return InputError(BAD_TRAINER, f"The trainer {task.train.trainer} {problem}. Have it stop after `steps` in all.")


class Watchdog:
    """Sends the job's heartbeats, and calls `abort` with the cause when the job has to end.

    `began` is the time by which the first env step had been taken.
    """

    def __init__(self, task: Task, budget: int, log: StepLog, abort: Callable[[Exception], None]) -> None:
        self._task, self._budget, self._log, self._abort = task, budget, log, abort
        self._watched, self._over = threading.get_ident(), threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._events = self._updates = 0
        self._hook: Any = None
        self.began: float | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()
        if self._hook:
            self._hook.remove()

    def note_progress(self) -> None:
        self._events += 1

    def _watch(self) -> None:
        # Time is counted in ticks, as the clock also runs while the process is suspended.
        stall, seen, updates = self._task.sandbox.stall_seconds, (0, 0, 0), 0
        since_step = since_update = since_fault = 0.0
        while not self._over.wait(_TICK_SECONDS):
            heartbeat(steps := self._log.steps())
            self._count_updates()
            self.began = self.began or (time.monotonic() if steps else None)
            now, fault = (steps, self._events, len(sys.modules)), self._log.fault()
            since_step = since_step + _TICK_SECONDS if now == seen else 0.0
            since_update = since_update + _TICK_SECONDS if self._updates == updates else 0.0
            since_fault += _TICK_SECONDS if fault else 0.0
            seen, updates = now, self._updates
            error = fault if since_fault > _GRACE_SECONDS else too_many_steps(self._task, self._budget, steps)
            if since_step > (stall if since_update > stall else _LONGEST_UPDATE * stall):
                error = fault or self._stalled(since_step)
            if error:
                return self._abort(error)
        return None

    def _count_updates(self) -> None:
        def count(*_: object) -> None:
            self._updates += 1

        optimizers = getattr(sys.modules.get("torch.optim.optimizer"), "__dict__", {})
        if not self._hook and (register := optimizers.get("register_optimizer_step_post_hook")):
            self._hook = register(count)

    def _stalled(self, seconds: float) -> Exception:
        """It is the fault of the code that is running."""
        frames = traceback.extract_stack(sys._current_frames()[self._watched])
        if lines := [frame.lineno for frame in frames if frame.filename == FILENAME]:
            return RewardFault(Finding("timeout", f"One call ran for more than {seconds:.0f} s.", line=lines[-1]))
        in_env = any(frame.filename.replace("\\", "/").endswith("rewardsmith/envs/generic.py") for frame in frames)
        code, who = ("env-error", "The env") if in_env else (BAD_TRAINER, f"The trainer {self._task.train.trainer}")
        return InputError(
            code,
            f"{who} seems to hang: it made no progress for {seconds:.0f} s, and was stopped.{places_in(frames)}\n"
            "If it needs that long between env steps, raise `stall_seconds` under [sandbox] in the task file.",
        )
