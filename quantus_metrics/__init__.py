"""Attribution metrics for Quantus."""
