"""The public sets that are downloaded, and then imported or packed. Importing this lists them."""

from multiled.datasets._public_sets import acquisitions
from multiled.datasets._public_sets.bsccm import task as bsccm
from multiled.datasets._tasks.registry import PUBLIC_SETS

PUBLIC_SETS.update({task.name: task for task in (*acquisitions.TASKS, *bsccm.TASKS)})
