"""The remedies that change constants. They are the searches of `prove fix`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from prover.editing.layer import Constants
from prover.explanation.story import Remedy
from prover.explanation.trial import Trial, Unproved
from prover.formats import whg
from prover.mend.bench import Bench, Watch
from prover.mend.mends import Search, Tried, moved_bias, rescaled
from prover.mend.planner import search
from prover.mend.wording import channel_words
from prover.sources.source import Reading
from prover_encodings.sites import Role

_IN_THE_SUM = Role.WEIGHT, Role.BIAS, Role.TERM, Role.PARTIAL, Role.ACC


def _proved(trial: Trial, strategy: Callable[[Tried], Search[Tried | None]]) -> tuple[Constants, Tried, int] | None:
    """The failing layer before and after, and how many claims on its sum are then proved."""
    failed = trial.failed
    sites = trial.ranges(trial.graph, [failed]).program.nodes[failed.node].sites
    names = {site.name for site in sites if site.role in _IN_THE_SUM or not site.stage.primitive.stored}
    claims = [c for c in trial.claims if (c.node, c.source) == (failed.node, failed.source) and c.site in names]
    if failed not in claims:
        return None
    runtime = trial.graph.runtime
    bench = Bench(whg.write(trial.graph), None, Reading(), {runtime: Watch(trial.graph, trial.asking(claims))}, "")
    (tried,) = search(bench, {}, [failed.node], strategy, trial.deadline).values()
    if not isinstance(tried, Tried) or tried.excesses:
        return None
    if trial.verdict(bench.read(bench.files({failed.node: tried.layer}))(runtime).graph, claims) != "proved":
        raise Unproved
    return bench.layer(failed.node), tried, len(claims)


def smaller_bias(trial: Trial) -> Remedy | None:
    if not (found := _proved(trial, moved_bias)):
        return None
    old, new, count = found[0], found[1].layer, found[2]
    assert old.bias is not None and new.bias is not None
    channels = np.flatnonzero(old.bias != new.bias).tolist()
    values = new.bias[channels].tolist()
    to = f"to {values[0]}" if len(values) == 1 else f"by at most {np.abs(new.bias.astype(object) - old.bias).max()}"
    text = f"{'set' if len(values) == 1 else 'move'} the bias of {channel_words(channels, len(old.bias))} {to}"
    return Remedy("bias", text, count, channels=tuple(channels), values=tuple(values))


def larger_scale(trial: Trial) -> Remedy | None:
    found = _proved(trial, partial(rescaled, by_hand=True))
    if not (found and found[1].layer.centred.any()):
        return None
    old, tried, count = found
    channels, factors = list(tried.ratios), [int(ratio) for ratio in tried.ratios.values()]
    by = f"{'up to ' * (len(set(factors)) > 1)}{max(factors)}"
    text = f"rescale {channel_words(channels, len(old.weights))}: divide weights and bias by {by}"
    return Remedy("rescale", text, count, channels=tuple(channels), values=tuple(factors))
