"""Capsule's name for `cloche.task`, so that its programs run unchanged."""

from cloche._tasks import capsule_task as task

__all__ = ["task"]
