"""Audio encoders, which map features to the frames that a decoder attends to."""
