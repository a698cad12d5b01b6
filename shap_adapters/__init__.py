"""The SHAP face of GEFA."""
