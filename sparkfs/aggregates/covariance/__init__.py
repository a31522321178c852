"""States of linear models: co-moment matrices, and the derivatives of the logistic loss."""
