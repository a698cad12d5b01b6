"""From a log to values and error bars."""
