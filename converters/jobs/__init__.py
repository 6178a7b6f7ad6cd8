"""Runs tasks on workers, shows progress and resumes. Nothing here knows what a task reads or does."""
