"""What to say of a model's count of components, and when `-k auto` should count again."""

from collections.abc import Iterator

from streampca.pca.noise import ROUNDING
from streampca.pca.options import AUTO, FitOptions
from streampca.pca.state import PCAState

# Chosen. How far an update must carry a variance over the floor, so that one that lies on it
# does not bring a refit every time.
_CROSSING = 1.15


def notes(pca: PCAState, target: FitOptions) -> Iterator[str]:
    if pca.k < target.fixed_k:
        yield (
            f"These {pca.n_images:,} images have only {pca.k} components, not "
            f"{target.k}. More will appear as other images arrive."
        )
    if target.k != AUTO:
        return
    if pca.noise_floor is None:
        yield (
            f"There is no clear noise floor among the first {len(pca.eigenvalues)} variances, as "
            f"is usual for photographs or for few images. Took k = {pca.k}. Give -k a number, or "
            "a share of the variance such as 0.9, to choose for yourself."
        )
    elif pca.noise_floor == 0:
        yield f"These images hold no noise: k = {pca.k} leaves only rounding."
    else:
        yield (
            f"The noise floor lies at a variance of {pca.noise_floor:.4g}. Took k = {pca.k}: the "
            f"last component has {pca.variances[-1] / pca.noise_floor:,.2f} times that."
        )


def outdated(pca: PCAState, *, has_doubled: bool) -> str:
    """Why an updated model's count should be chosen again, or "" if it stands."""
    if pca.noise_floor is None:
        return "twice as many images may show a noise floor" if has_doubled else ""
    variances = pca.eigenvalues / pca.divisor
    floor = pca.noise_floor or ROUNDING * pca.total_variance  # Rounding is always there.
    if (variances[pca.k :] > _CROSSING * floor).any():
        return "more components now stand above the noise"
    return "a component has sunk into the noise" if variances[pca.k - 1] < floor else ""
