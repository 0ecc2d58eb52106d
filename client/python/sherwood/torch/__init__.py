"""PyTorch modules whose rows are in Sherwood tables. docs/pytorch.md is the guide.

model.items = sherwood.torch.Embedding(client.create_table("items", dim=16))
sparse = sherwood.torch.SparseOptimizer(model)
...
loss.backward()
sparse.step()
"""

from ._clip import clip_grad_norm_
from ._collection import EmbeddingBagCollection
from ._embeddings import Embedding, EmbeddingBag
from ._module import Request
from ._optimizer import SparseOptimizer
from ._prefetch import prefetch

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "Request",
    "SparseOptimizer",
    "clip_grad_norm_",
    "prefetch",
]
