"""Infinite-horizon optimal control: the value function and the feedback law."""

from jaxkern.control._solve import solve

__all__ = ["solve"]
