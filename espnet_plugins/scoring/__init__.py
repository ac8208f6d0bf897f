"""Score predictions against references, store the scores and test their significance."""
