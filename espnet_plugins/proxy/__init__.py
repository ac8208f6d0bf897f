"""The proxy space: caption encoders, their training model, centroid files and retrieval scores."""
