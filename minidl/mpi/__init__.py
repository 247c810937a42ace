"""Training on several processes with MPI."""

from minidl.mpi.communication import abort, alone, broadcast, world
from minidl.mpi.objective import SharedObjective

__all__ = ["SharedObjective", "abort", "alone", "broadcast", "world"]
