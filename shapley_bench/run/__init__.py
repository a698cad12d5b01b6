"""Running the explainers on a task, and scoring them."""
