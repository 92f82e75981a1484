"""A job's fault as JSON, so that it is the same exception on the driver as it was on the node."""

from ...core.errors import Paused
from .. import wire
from ..job import JobFailed


def describe(error: BaseException) -> wire.Message:
    if isinstance(error, JobFailed):
        return {"kind": "stopped", "code": error.code, "message": error.message}
    return wire.describe_error(error)


def rebuild(described: wire.Message, memory_gb: float) -> Exception:
    if described["kind"] == "stopped":
        return JobFailed(described["code"], described["message"])
    return wire.rebuild_error(described, memory_gb)


def lost(what: str) -> Paused:
    """No reward is to blame for the cluster, so its faults pause the work."""
    advice = "Finished work is kept. Go on when the cluster is back, or without --ray."
    return Paused("cluster-lost", f"{what} {advice}", "interrupted")
