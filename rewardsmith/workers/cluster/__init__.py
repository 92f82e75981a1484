"""Running jobs on a Ray cluster. Only the bridge process imports Ray."""

from .link import cluster_at
from .pool import ClusterPool
from .settings import Cluster

__all__ = ["Cluster", "ClusterPool", "cluster_at"]
