"""AudioSet tags of whole clips, and timed sound events, without a captioner."""
