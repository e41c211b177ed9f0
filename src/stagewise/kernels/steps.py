"""A leaf's Newton step."""

from stagewise.kernels.growth import Growth, Tree, shrink
from stagewise.runtime.jit import kernel
from stagewise.runtime.simd import maximum


@kernel
def take_steps(growth: Growth, tree: Tree, cap: float, rate: float) -> None:
    """Set each value to `rate` times -G/(H + L2), which is kept within ±`cap`."""
    for output in range(len(tree.values)):
        gradients, hessians = tree.gradients[output], tree.hessians[output]
        for leaf in range(tree.split_count + 1):
            gradient = shrink(gradients[leaf], growth.l1)
            weight = maximum(hessians[leaf] + growth.l2, abs(gradient) / cap + 1e-300)
            tree.values[output][leaf] = gradient / weight * -rate
