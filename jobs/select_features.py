"""Run a sparkfs config on a cluster. The master and Spark's settings come from spark-submit.

spark-submit --master yarn jobs/select_features.py conf/adult.yaml [--out DIR] [--overwrite]
"""

import sys

from sparkfs.cli.main import main

if __name__ == "__main__":
    status = main(["run", *sys.argv[1:]])
    if status:  # some job runners treat any SystemExit as a failure
        sys.exit(status)
