"""Wall time to a given error, beside Captum and SHAP."""
