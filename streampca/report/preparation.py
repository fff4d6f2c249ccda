"""How a store's images were prepared, in words."""

from streampca.store import Snapshot

_FUNCTIONS = {
    "sqrt": "The square root of each value was taken.",
    "log": "Each value x became log(1 + x).",
    "anscombe": "Counts went through Anscombe's transform, which evens out Poisson noise.",
    "light": "The lighting was taken out. That has no inverse, so reconstructions show contrast.",
}


def preparation_of(snapshot: Snapshot) -> list[str]:
    """A sentence for each step. There are none if the model is of the pixels as they are."""
    steps, stored = [], snapshot.commit.transform
    if embedding := snapshot.commit.recipe and snapshot.recipe.embedding:
        steps.append(
            f"Each image was embedded in {embedding.n_values:,} values by {embedding.describe()}."
        )
    if stored and stored.function in _FUNCTIONS:
        steps.append(_FUNCTIONS[stored.function])
    if stored and stored.n_masked:
        steps.append(
            f"{stored.n_masked:,} of an image's {snapshot.recipe.n_values:,} values are masked, "
            "or missing throughout, and take no part."
        )
    if stored and stored.standardize:
        steps.append("Each pixel was divided by its standard deviation.")
    if stored and stored.weights:
        steps.append("Each pixel was multiplied by the square root of its weight.")
    if stored and stored.gap_share:
        steps.append(f"Gaps, {100 * stored.gap_share:.3g}% of the values, were filled.")
    if snapshot.commit.target.get("center") is False:
        steps.append("The mean was not subtracted.")
    return steps
