"""A seeded comparison of chartfs with a plain directory.

origins, trees and steps generate a case from a seed. places holds the plain
directory and the three ways to use chartfs, compare runs a case in all four,
and allowed lists the differences that are no fault.
"""

from .compare import run_seed
from .places import Rig
from .report import describe, shrink

__all__ = ["Rig", "describe", "run_seed", "shrink"]
