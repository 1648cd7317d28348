"""Group statistics: functions on (subjects, voxels) arrays, in which NaN is missing."""
