"""The objective's terms, and the one number that training lowers."""

from ssd_jax.core.losses.multibox import divisor, summed_loss, terms
from ssd_jax.pages.explain.study import Chapter, Study


def total(study: Study) -> Chapter | None:
    """Each term's sum, its value in a run's log, and its weight."""
    if not study.method.detector:
        return None
    sums, box_weight = study.watched.sums, study.method.config.box_weight
    count = float(divisor(sums))
    rows = {
        name: (float(value), float(value) / count, float(summed_loss({name: 1.0}, box_weight)))
        for name, value in terms(sums).items()
    }
    return {"template": "total", "terms": rows, "divisor": count}
