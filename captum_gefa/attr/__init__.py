"""The Captum face."""
