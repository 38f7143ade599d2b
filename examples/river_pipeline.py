"""Replace one step of a river pipeline, and score it on recorded polls with spikes added."""

from river import compose, datasets, evaluate, linear_model, metrics, preprocessing

import streamfit
from streamfit.metrics import MedianAbsoluteError

polls = streamfit.streams.Spikes(datasets.TrumpApproval(), rate=0.1)
pipelines = {
    "river": preprocessing.StandardScaler() | linear_model.LinearRegression(intercept_lr=0.1),
    "streamfit": compose.Discard("ordinal_date") | streamfit.RobustRLS(),
}
for name, pipeline in pipelines.items():
    # RMSE mostly measures the spikes, which no model can predict. The median measures the rest.
    scores = evaluate.progressive_val_score(polls, pipeline, MedianAbsoluteError() + metrics.RMSE())
    print(name, scores, sep="\n", end="\n\n")

pipeline, (x, y) = pipelines["streamfit"], list(datasets.TrumpApproval())[-1]
print(pipeline.debug_one(x))
print("95% interval:", pipeline.predict_one(x, with_interval=True))
print(f"A reading 5 points too high is {pipeline.score_one(x, target=y + 5):.0f} SDs from the fit.")
