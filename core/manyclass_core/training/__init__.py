"""What every recipe shares: the split, the objective, stages, validation and calibration."""
