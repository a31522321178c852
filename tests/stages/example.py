"""A small selector that has every shared Param."""

import pandas as pd
from pyspark.ml import Estimator

from sparkfs.aggregates.feature import Feature
from sparkfs.engine.encoding.assembly import Encoding
from sparkfs.selectors.model import SelectorModel
from sparkfs.selectors.selection import Selection
from sparkfs.stages import params
from sparkfs.stages.stage import Stage

MIXINS = [mixin for name, mixin in vars(params).items() if name.startswith("Has")]


class FirstSelector(*MIXINS, Stage, Estimator):
    """Keeps the first `k` input columns."""

    def __init__(self, *, inputCols=None, k=None, outputCol=None, estimator=None):
        super().__init__(locals())

    def _fit(self, dataset):
        names, k = self.get_setting("inputCols"), self.get_setting("k")
        summary = pd.DataFrame(
            {"selected": [i < k for i in range(len(names))]}, pd.Index(names, name="feature")
        )
        encoding = Encoding([Feature(name, name) for name in names[:k]], {}, [], {})
        selection = Selection(names[:k], encoding=encoding, summary=summary, candidate_columns=names)
        return SelectorModel(selection, outputCol=self.get_setting("outputCol"))
