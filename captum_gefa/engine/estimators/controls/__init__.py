"""Control variates: games with known Shapley values that are subtracted before sampling."""
