"""Train XA-GANomaly on synthetic benign flows, adapt it to two batches, and write its dashboard."""

import numpy as np
import pandas as pd

import provgraph as pg
from provgraph.adapt import XAGANomaly
from provgraph.explain.monitoring import explain_batch
from provgraph.report.dashboard import write_dashboard

rng = np.random.default_rng(0)


def flows(n: int, reply_ratio: float = 8) -> pd.DataFrame:
    service = rng.choice(["http", "smtp", "dns"], n)
    sent = rng.lognormal(np.where(service == "dns", 4, 7), 0.5)
    received = sent * reply_ratio * rng.lognormal(0, 0.2, n)
    return pd.DataFrame({"service": service, "sent": sent, "received": received})


pg.save_model(XAGANomaly(epochs=20, members=2).fit(flows(1_500)), "flows.model")
model = pg.load_model("flows.model")

# In the second batch, most flows send far more than they receive.
batches = [flows(200), pd.concat([flows(50), flows(150, reply_ratio=0.01)])]
explained = []
for number, batch in enumerate(batches):
    scores = model.anomaly_score(batch)
    alerts = np.count_nonzero(scores > model.threshold_)
    explained.append(explain_batch(model, batch, scores, first_row=200 * number))
    outcome = model.adapt(batch).adaptations_[-1]["outcome"]
    print(f"Batch {number + 1}: {alerts} alerts among {len(batch)} flows; {outcome}")

outcomes = [step["outcome"] for step in model.adaptations_]
write_dashboard("dashboard.html", explained, title="synthetic flows", outcomes=outcomes)
print("The dashboard is in dashboard.html")
