"""Pictures of optimizers at work on a small function: `tasks.trace` and `minidl trace`."""
