"""From the user's arguments to the tasks that all explainers share."""
