"""The three tables of the GEFA paper, each as one command."""
