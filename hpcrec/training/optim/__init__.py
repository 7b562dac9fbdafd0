"""Optimizers, schedules and precision. Private."""
