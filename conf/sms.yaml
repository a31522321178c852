# Tokenize raw text, and select the words that predict spam. Any stage of pyspark.ml.feature can be a step.
#
#   sparkfs run conf/sms.yaml
#
# The data is Almeida and Gomez Hidalgo's SMS Spam Collection, from the UCI repository.
input: ../shared/data/sms.csv.gz
label: label

steps:
  - RegexTokenizer: {inputCol: text, outputCol: words, pattern: '\W+'}
  - CountVectorizer: {inputCol: words, outputCol: terms, binary: true, minDF: 3}
  - filter: {inputCols: [terms], score: bns, k: 20}
