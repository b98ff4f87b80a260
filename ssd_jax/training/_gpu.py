"""What the step does differently on a GPU."""

import jax

from ssd_jax.models.network import Weights


def laid_out(gradients: Weights) -> Weights:
    """Returns the gradients in the weights' order in memory, and not in cuDNN's.

    Otherwise XLA updates each kernel in cuDNN's order, and then copies it and its moments back.
    """

    def on_gpu(gradients: Weights) -> Weights:
        return {
            name: jax.lax.optimization_barrier(x.ravel()).reshape(x.shape) if x.ndim == 4 else x
            for name, x in gradients.items()
        }

    return jax.lax.platform_dependent(gradients, cuda=on_gpu, default=lambda same: same)
