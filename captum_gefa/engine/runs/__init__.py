"""The loop of a run, and the kinds of run: sampling, asymmetric, ranking and pixels."""
