"""Running jobs on a Ray cluster. Only the bridge process imports Ray."""

from .pool import ClusterPool, cluster_at
from .protocol import Cluster

__all__ = ["Cluster", "ClusterPool", "cluster_at"]
