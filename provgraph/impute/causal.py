"""The causal imputer: a graph autoencoder guided by LiNGAM and trained on LADIES subgraphs."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from provgraph.causal import causal_matrix
from provgraph.errors import InputError
from provgraph.features.encoding import Encoded
from provgraph.graph.ladies import LadiesSampler
from provgraph.impute.autoencoder import (
    Cells,
    GraphAutoencoder,
    Penalties,
    Truth,
    reconstruction_loss,
    structure_loss,
)
from provgraph.impute.context import Context, Vocabulary, learn_vocabulary
from provgraph.impute.donors import N_EVIDENCE
from provgraph.impute.simple import LinearImputer
from provgraph.nn.device import export_weights, load_weights
from provgraph.nn.training import Batch, Phase, Run, seeded, train
from provgraph.progress import progress

_MIN_ROWS = 50
_BATCHES_PER_EPOCH = 40
_VALIDATION_ROWS = 512
_LINGAM_ROWS = 5_000
_STRETCHES = 10
_SCORING_ROWS = 2048


class CausalImputer(LinearImputer):
    def __init__(
        self,
        *,
        epochs: int = 12,
        batch_size: int = 128,
        learning_rate: float = 0.01,
        patience: int = 4,
        hidden_size: int = 32,
        acyclicity: float = 0.01,
        l1: float = 1e-4,
        l2: float = 1e-4,
        causality: float = 1e-3,
        graph_context: bool = True,
        sampling: str = "ladies",
        max_rows: int = 100_000,
        device: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.patience = patience
        self.hidden_size = hidden_size
        self.acyclicity = acyclicity
        self.l1 = l1
        self.l2 = l2
        self.causality = causality
        self.graph_context = graph_context
        self.sampling = sampling
        self.max_rows = max_rows
        self.device = device
        self.random_state = random_state

    def _fit(self, table: Encoded) -> None:
        if self.sampling not in ("ladies", "uniform"):
            raise InputError(f"sampling must be ladies or uniform, not {self.sampling!r}")
        super()._fit(table)
        table = table._replace(values=table.values[_stretches(len(table.values), self.max_rows)])
        self.causal_matrix_ = causal_matrix(
            table.values, max_rows=_LINGAM_ROWS, random_state=self.random_state
        )
        trends = [_is_trend(cells) for cells in table.values.T] & ~table.is_categorical
        self.targets_ = np.flatnonzero(~trends & (len(table.values) >= _MIN_ROWS))
        with seeded(self.random_state, self.device) as run:
            if len(self.targets_):
                self._train(table, run)

    def _train(self, table: Encoded, run: Run) -> None:
        vocabulary = learn_vocabulary(table, link_rows=self.graph_context)
        self.vocabulary_ = vocabulary._asdict()
        context = Context(table, vocabulary, run.device)
        known = np.stack([table.has_value(column) for column in self.targets_]).astype(np.float32)
        n_rows = len(table.values)
        held_out = run.rng.choice(n_rows, min(_VALIDATION_ROWS, n_rows // 10), replace=False)

        def examples(rows: np.ndarray) -> tuple[Cells, Truth]:
            cells, candidates = context.describe(rows, self.targets_)
            values = table.values[rows][:, self.targets_].T
            return cells, context.truth(values, known[:, rows], candidates)

        validation = examples(held_out)
        known[:, held_out] = 0
        draw = self._sampler(context, n_rows, run.rng)

        def batches() -> Iterator[Batch]:
            return (Batch(examples(draw())) for _ in range(_BATCHES_PER_EPOCH))

        network = self._network().to(run.device)
        prior = torch.tensor(self.causal_matrix_, dtype=torch.float32, device=run.device)
        penalties = Penalties(self.acyclicity, self.l1, self.l2, self.causality)
        is_number = torch.tensor(context.is_number[self.targets_], device=run.device)

        def reconstruction(cells: Cells, truth: Truth) -> torch.Tensor:
            return reconstruction_loss(network(cells), truth, is_number)

        def loss(cells: Cells, truth: Truth) -> torch.Tensor:
            return reconstruction(cells, truth) + structure_loss(network.matrix(), prior, penalties)

        optimizer = torch.optim.AdamW(network.parameters(), self.learning_rate, fused=True)
        self.history_ = train(
            network,
            [Phase("loss", loss, optimizer)],
            batches,
            epochs=self.epochs,
            validation_loss=lambda: reconstruction(*validation),
            patience=self.patience,
            plateau_patience=0,
            description="Training the imputer",
        )
        self.weights_ = export_weights(network)
        self.learned_matrix_ = network.matrix().numpy(force=True)

    def _sampler(
        self, context: Context, n_rows: int, rng: np.random.Generator
    ) -> Callable[[], np.ndarray]:
        if self.sampling == "uniform":
            return lambda: rng.choice(n_rows, min(self.batch_size, n_rows), replace=False)
        layer_size = max(2, self.batch_size * 2 // 5)
        sampler = LadiesSampler(context.adjacency(), layer_size=layer_size, random_state=rng)
        return lambda: sampler.sample().nodes

    def _network(self) -> GraphAutoencoder:
        return GraphAutoencoder(len(self.usable_), N_EVIDENCE, self.hidden_size)

    def _estimate(self, table: Encoded) -> np.ndarray:
        estimates = super()._estimate(table)
        missing = np.isnan(table.values)
        if not missing[:, self.targets_].any():
            return estimates
        with (
            seeded(self.random_state, self.device) as run,
            torch.no_grad(),
            progress("Imputing", missing[:, self.targets_].sum()) as advance,
        ):
            network = load_weights(self._network(), self.weights_).to(run.device)
            context = Context(table, Vocabulary(**self.vocabulary_), run.device)
            for column in self.targets_:
                wanted = np.flatnonzero(missing[:, column])
                for start in range(0, len(wanted), _SCORING_ROWS):
                    rows = wanted[start : start + _SCORING_ROWS]
                    cells, candidates = context.describe(rows, np.array([column]))
                    result = network(cells)
                    if context.is_number[column]:
                        estimates[rows, column] = result.expected[0].numpy(force=True)
                    else:
                        best = result.log_probabilities[0, :, :-1].argmax(1).numpy(force=True)
                        estimates[rows, column] = candidates[0, np.arange(len(rows)), best]
                    advance(len(rows))
        return estimates


def _stretches(n_rows: int, max_rows: int) -> np.ndarray:
    """Return at most `max_rows` rows, in evenly spaced stretches so that neighbours stay so."""
    if n_rows <= max_rows:
        return np.arange(n_rows)
    length = max_rows // _STRETCHES
    starts = np.linspace(0, n_rows - length, _STRETCHES).astype(int)
    return (starts[:, None] + np.arange(length)).ravel()


def _is_trend(cells: np.ndarray) -> bool:
    """Tell whether a column, like a time, only moves one way but for slight disorder."""
    observed = cells[~np.isnan(cells)]
    if len(observed) < 3:
        return True
    steps = np.diff(observed)
    one_way = max((steps > 0).sum(), (steps < 0).sum()) >= 0.8 * np.count_nonzero(steps)
    return bool(one_way and np.mean(steps**2) <= 0.02 * observed.var())
