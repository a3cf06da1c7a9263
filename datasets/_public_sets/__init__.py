"""The public sets that are downloaded, and then imported or packed."""

from multiled.datasets._public_sets import acquisitions
from multiled.datasets._public_sets.bsccm import task as bsccm

TASKS = (*acquisitions.TASKS, *bsccm.TASKS)
