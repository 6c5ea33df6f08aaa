"""What a model can be asked to do. Every task has the shape of `task.Task`."""
