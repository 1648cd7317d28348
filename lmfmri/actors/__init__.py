"""Ray: the embedded runtime, tasks, and the actors that hold voxel shards."""
