# Who earns over $50,000? Scores all 14 census features in one pass, then forward-selects with MLlib.
#
#   spark-submit jobs/select_features.py conf/adult.yaml
#
# Relative paths start at the working directory. The data is Kohavi and Becker's "Adult", from the UCI repository;
# point `input` at your copy, with a header row.
input: ../shared/data/adult.csv.gz
label: income

steps:
  # Keep the features that are associated with the label, at a false discovery rate of 5%.
  - filter:
      fdr: 0.05

  # Add one feature at a time, scoring each subset by cross-validation.
  - forward:
      k: 3
      solver: mllib  # train the estimator itself for every subset
      shortlist: 4   # try only the top 4 by filter score
      estimator:
        LogisticRegression:
          maxIter: 20
      evaluator:
        BinaryClassificationEvaluator:
          metricName: areaUnderROC

output: output/adult
