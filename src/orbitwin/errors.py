"""Failures that a user can act on. Each message gives the facts, then the next step."""


class OrbitwinError(Exception):
    """Base of every failure that orbitwin explains."""

    exit_status = 1


class InputError(OrbitwinError):
    """Wrong usage, or input that cannot be read."""

    exit_status = 2


class ScanError(OrbitwinError):
    """The input is readable, but no trustworthy model can be made from it."""

    exit_status = 3


class CrashError(OrbitwinError):
    """A child process died. That says nothing about the input, so another try may succeed."""
