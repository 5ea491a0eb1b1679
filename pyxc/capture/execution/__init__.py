"""Runs pending work: the scheduler, the graph cache, replay and recovery from errors."""
