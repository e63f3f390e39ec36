"""What is predicted, from the seeds of a step to the columns of a prediction. docs/development.md shows a new task.

The driver has a task too, and starts sooner without torch. So only the functions that need torch import it.
"""
