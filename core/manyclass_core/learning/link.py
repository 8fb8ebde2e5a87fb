"""What a slow link does to a schedule: fewer rounds, each of more local steps.

Time is reckoned from the recorded link speed and a nominal pace of computing, never from a clock,
so a run is as reproducible with the setting as without.
"""

# What a worker sustains in steps on one core, everything around the matrix products included.
FLOPS_PER_SECOND = 7e10
# The share of a stage that may go to traffic.
_SHARE = 0.2


def affordable_rounds(wanted: int, link_speed: float | None, flops: float, traffic: float) -> int:
    """How many of the wanted rounds to cut a stage into, on a link of `link_speed` Mbit/s.

    `flops` is one shard's work in the whole stage. `traffic` is the bytes that cross the server's
    link in one round, for all shards and in both directions.
    """
    if link_speed is None:
        return wanted
    allowance = flops / FLOPS_PER_SECOND * _SHARE / (1 - _SHARE)
    return max(1, int(min(wanted, allowance * link_speed * 1e6 / 8 / traffic)))
