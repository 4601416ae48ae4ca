"""What methods and metrics are written against. Nothing here knows a modality."""
