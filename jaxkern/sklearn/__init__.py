"""Estimators for scikit-learn's pipelines and searches. They need scikit-learn installed."""

from jaxkern.sklearn._features import KernelFeatures
from jaxkern.sklearn._predictors import KernelClassifier, KernelRegressor

__all__ = ["KernelClassifier", "KernelFeatures", "KernelRegressor"]
