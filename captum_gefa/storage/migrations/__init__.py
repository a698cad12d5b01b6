"""Reading the files of earlier format versions."""
