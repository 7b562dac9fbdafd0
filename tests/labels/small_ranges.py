"""A prelude under which a few rows' groups are spread over all ranks."""

from hpcrec.tasks.click import groups

groups.RANGE_ROWS = 90
