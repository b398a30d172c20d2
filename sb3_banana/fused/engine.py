"""Chooses between a model's methods and their twins, and chooses again whenever the model has changed."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg.cython_blas  # noqa: F401 (Numba's BLAS must be loaded before its threads can be limited)
import torch as th
from threadpoolctl import ThreadpoolController

from sb3_banana.fused.definitions import Edited
from sb3_banana.fused.methods import CompiledMethods
from sb3_banana.fused.verdict import ACTING, LOSS, Learner, Twins, judge

# Below this many multiplications in a product, threads cost more than they save and crowd other runs.
THREADED_PRODUCT = 2**24
# Without a callback or a subclass, next to nothing can patch a model in mid-run. So only its weights' addresses are
# checked before every update, and the rest, which takes a tenth of the time, before one in this many.
RARE_CHECKS = 50

_thread_pools = cache(ThreadpoolController)  # finding them takes milliseconds


class Onlookers(list):
    """A list of callbacks that are known to leave the model as it is, so that it need not be checked as often."""


class Engine:
    """The fused path of one model. ``path`` says in words which parts it ran last, and why not the others.

    :param warns_of_gpu: Whether to say so if the model would learn faster on the CPU.
    """

    def __init__(self, model: Learner, twins: Twins, warns_of_gpu: bool = False) -> None:
        self.model, self.twins, self.warns_of_gpu = model, twins, warns_of_gpu
        self.path: str | None = None
        self.is_judged = False
        self.compiled: CompiledMethods | None = None
        self.is_fresh = False  # whether the model has been checked, and only our own code has run since
        self.is_collecting = False  # whether nothing but a rollout has run since the last check
        self.has_callbacks, self.checks = True, 0
        self.followed: CompiledMethods | None = None

    def __reduce__(self) -> tuple:
        return _engine_for, (self.model,)  # a copy of the model has other tensors, so no address may go with it

    def refresh(self) -> None:
        """Judge the model again if a part of it has been swapped or patched."""
        if not self.is_judged or (self.compiled is not None and self._is_stale(self.compiled)):
            self._choose()
        self.is_fresh = self.compiled is not None and not self.compiled.runs_users_code
        self.is_collecting = False

    def _is_stale(self, compiled: CompiledMethods) -> bool:
        self.checks += 1
        user_has_run = compiled.runs_users_code and not (self.is_collecting and compiled.has_plain_rollouts)
        if self.has_callbacks or user_has_run or self.checks % RARE_CHECKS == 0:
            return compiled.binding.is_stale()
        return not compiled.binding.follow_weights()

    def refresh_for_acting(self) -> None:
        """At the start of a rollout. The check takes long, so the one that an update has just made will do."""
        if not self.is_fresh:
            self.is_collecting = False
            self.refresh()
        self.is_fresh, self.is_collecting = False, True

    def follow(self, leader: "Engine") -> None:
        """For a sibling's engine: check as rarely as the model's own does, and judge again whenever that has."""
        self.has_callbacks = leader.has_callbacks
        if leader.compiled is not self.followed:
            self.followed, self.is_judged = leader.compiled, False

    @contextmanager
    def running(self, model: Learner, has_callbacks: bool) -> Iterator[None]:
        """Around a run. Between runs a model may be changed at will, so each starts with a new verdict."""
        self.model, self.path, self.is_judged = model, None, False  # a shallow copy of a model shares its engine
        self.refresh()
        limit: Any = nullcontext()
        if self.compiled is not None and self.compiled.parts & {ACTING, LOSS}:
            is_large = model.batch_size * self.compiled.binding.sizes.max() >= THREADED_PRODUCT
            limit = _thread_pools().limit(limits=th.get_num_threads() if is_large else 1, user_api="blas")
        try:
            self.has_callbacks = has_callbacks
            with limit:
                yield
        finally:
            self.is_judged, self.compiled, self.has_callbacks = False, None, True

    def would_fuse_the_loss(self) -> bool:
        """Whether compiled code would compute the model's loss, if the model were on the CPU."""
        return LOSS in judge(self.model, self.twins, any_device=True).fused_parts

    def _choose(self) -> None:
        model, earlier, verdict = self.model, self.path, judge(self.model, self.twins)
        self.path, self.is_judged = str(verdict), True
        self.compiled = CompiledMethods(model, self.twins, verdict) if verdict.fused_parts else None
        if self.path != earlier:
            model._log(f"Update path: {verdict}")
            for edit in {reason for reason in verdict.obstacles.values() if isinstance(reason, Edited)}:
                warnings.warn(
                    f"{edit}. It runs as written, in torch, which is slower than the fused path.", stacklevel=1
                )
        if self.warns_of_gpu and model.device.type != "cpu" and self.would_fuse_the_loss():
            self.warns_of_gpu = False
            warnings.warn(
                f"device='auto' has chosen {model.device}, but a small MLP learns faster on the CPU, where the fused "
                f"path runs. Pass device='cpu', or device='{model.device.type}' to keep it without this warning.",
                stacklevel=1,
            )


def _engine_for(model: Learner) -> Engine:
    return Engine(model, model._twins)
