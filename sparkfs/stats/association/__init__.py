"""Association scores of features with the label and with each other."""
