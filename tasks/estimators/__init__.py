"""Estimators for scikit-learn."""

from minidl.tasks.estimators.regressor import MLPRegressor

__all__ = ["MLPRegressor"]
