"""States of pairs of features: contingency tables, moments and sums of products."""
