"""Mergeable states that executors compute from batches of rows, with only NumPy and PyArrow.

The modules at this level define the `Aggregate` contract and its inputs. The subpackages hold the states of
single features (`univariate`), of pairs of features (`pairwise`) and of linear models (`covariance`).
"""
