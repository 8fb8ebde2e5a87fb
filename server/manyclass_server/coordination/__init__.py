"""Who works on which shard, and when a round is over, with no I/O."""
