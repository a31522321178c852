"""Estimators that select features. Each fits a `SelectorModel`."""
