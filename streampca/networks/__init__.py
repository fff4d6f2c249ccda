"""Networks that turn pictures into embeddings: pretrained models, and users' own functions.

Only `transformer` imports PyTorch, and only when a model first has to run.
"""

from streampca.networks.choice import Embedder, NetworkChoice

__all__ = ["Embedder", "NetworkChoice"]
