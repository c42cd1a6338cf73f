"""A fitted classifier in words."""

import numpy as np

from jaxtp.classification.classifier import Classifier
from jaxtp.distance.label_scores import calibration_error, error_rate, log_loss
from jaxtp.model.expression import expression_of


def describe_classifier(fitted: Classifier, left_out: np.ndarray) -> str:
    """The model, its leave-one-out scores, and each feature's relevance."""
    y, counts = (
        fitted.y.astype(int),
        np.bincount(fitted.y.astype(int), minlength=len(fitted.classes)),
    )
    classes = ", ".join(
        f"{name} ({count})" for name, count in zip(fitted.classes, counts, strict=True)
    )
    guess = np.broadcast_to(counts / counts.sum(), left_out.shape)
    loss, wrong = log_loss(left_out, y), error_rate(left_out, y)
    averaged = f"Predictions average over {len(fitted.members)} draws of its settings."
    lines = [
        f"Fitted {len(y)} rows; the log evidence is at least {fitted.evidence_bound:.2f}.",
        f"The classes, from label 0 on: {classes}.",
        "",
        "The model, for standardised inputs:",
        f"  {expression_of(fitted.model)}",
        *([averaged] if fitted.members else []),
        "",
        "Leave-one-out, by the Gaussian stand-in and with the settings fitted to all the rows:",
        f"  {'log loss':<20}{loss:.3f} (without the features, {log_loss(guess, y):.3f})",
        f"  {'error rate':<20}{wrong:.1%} (without them, {error_rate(guess, y):.1%})",
        f"  {'calibration error':<20}{calibration_error(left_out, y):.1%}",
        "",
        "Relevance of each feature:",
    ]
    names, relevance = fitted.features or range(fitted.x.shape[1]), fitted.relevance
    lines += [f"  {relevance[i]:6.1%}  {names[i]}" for i in np.argsort(-relevance, kind="stable")]
    return "\n".join(lines)
