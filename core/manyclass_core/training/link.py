"""What traffic does to a schedule: fewer rounds, each of more local steps.

Time is reckoned from the recorded link speed and a nominal pace of computing, never from a clock,
so a run is as reproducible with the setting as without.
"""

# What a worker sustains in steps on one core, everything around the matrix products included.
FLOPS_PER_SECOND = 7e10
# What one server process moves and merges, in Mbit/s. A faster link adds little.
SERVER_SPEED = 8000
# The share of a stage that may go to traffic.
_SHARE = 0.2


def affordable_rounds(link_speed: float, flops: float, traffic: float) -> float:
    """How many rounds a stage can be cut into, on a link of `link_speed` Mbit/s.

    `flops` is one shard's work in the whole stage. `traffic` is the bytes that cross the server's
    link in one round, for all shards and in both directions.
    """
    allowance = flops / FLOPS_PER_SECOND * _SHARE / (1 - _SHARE)
    return allowance * link_speed * 1e6 / 8 / traffic
