"""Workers in processes of their own, joined by mutual TLS, and the runtimes that drive them."""

from triskel.cluster.local import local_cluster
from triskel.cluster.remote import Cluster

__all__ = ["Cluster", "local_cluster"]
