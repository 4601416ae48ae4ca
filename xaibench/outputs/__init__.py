"""Views of a result: terminal, report and MLflow."""
