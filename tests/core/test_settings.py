from dataclasses import asdict, fields
from inspect import signature

import pytest

from manyclass.cli.training import train
from manyclass_core.errors import InputError
from manyclass_core.settings import Settings
from tests.core.fitting import blobs, fit

THEOREM = {"method": "paper", "smoothness": 1.0, "pl_constant": 0.1}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method": "fast"}, "method must be auto or paper, not 'fast'"),
        ({"seed": None}, "seed must be a whole number"),
        ({"time_limit": "60"}, "time limit must be above 0, not '60'"),
        ({"step_size": float("nan")}, "step size must be above 0"),
        ({"projected_width": 1.5}, "projected width must be a whole number from 1"),
        ({"method": "paper", "decay": -1}, "decay must be from 0 to 1"),
        ({"link_speed": 0}, "link speed must be above 0"),
        ({"method": "paper", "link_speed": 100}, "set local steps instead"),
        ({"sed": 1}, "there is no setting 'sed'; there are method, seed"),
        ({"penalty": 0.1}, "penalty is for the paper method alone"),
        ({"proximal": False}, "proximal is for the paper method alone"),
        ({"method": "paper", "closed_form": True}, "starts from zero"),
        ({"method": "paper", "smoothness": 1.0}, "both smoothness and pl constant"),
        (THEOREM | {"pl_constant": 2.0}, "cannot be above smoothness"),
        (THEOREM | {"decay": 0.0}, "decay cannot be set together with smoothness"),
        ({"method": "paper", "local_steps": 2, "fixed_local_steps": 2}, "together with fixed"),
        ({"method": "paper", "raw": True, "projection": "fitted"}, "cannot be raw"),
        ({"method": "paper", "step_rule": "adagrad", "proximal": True}, "no proximal term"),
    ],
)
def test_a_bad_or_idle_setting_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Settings.of(settings)


@pytest.mark.parametrize(
    "settings",
    [{"method": "paper"}, {"merge": "mean"}, {"class_sampling": False}, {"closed_form": False}],
)
def test_settings_for_dense_rows_are_refused_on_text(settings):
    with pytest.raises(InputError, match="dense rows, not text ones"):
        fit(["one", "two"], [1, 2], **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"method": "paper"}, "starts from zero"), ({"projected_width": 2}, "own projection")],
)
def test_settings_about_the_start_are_refused_when_continuing(settings, message):
    X, y = blobs(40, 2, 3)
    with pytest.raises(InputError, match=message):
        fit(X, y, init=fit(X, y).best, **settings)


@pytest.mark.parametrize("settings", [Settings(), Settings(**THEOREM)])
def test_settings_survive_the_trip_to_a_server(settings):
    assert Settings(**asdict(settings)) == settings


def test_every_setting_is_a_flag_of_train():
    assert {member.name for member in fields(Settings)} <= signature(train).parameters.keys()
