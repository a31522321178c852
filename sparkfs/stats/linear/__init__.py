"""Linear and logistic models, fitted from aggregates."""
