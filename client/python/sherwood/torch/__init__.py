"""PyTorch modules whose rows are in Sherwood tables. docs/pytorch.md is the guide.

model.items = sherwood.torch.Embedding(client.create_table("items", dim=16))
sparse = sherwood.torch.SparseOptimizer(model)
...
loss.backward()
sparse.step()
"""

from ._checkpoint import keep_rows, load, save
from ._clip import clip_grad_norm_
from ._collection import EmbeddingBagCollection, EmbeddingCollection
from ._embeddings import Embedding, EmbeddingBag
from ._freeze import freeze
from ._jagged import Jagged
from ._module import Request
from ._optimizer import SparseOptimizer
from ._prefetch import prefetch

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingBagCollection",
    "EmbeddingCollection",
    "Jagged",
    "Request",
    "SparseOptimizer",
    "clip_grad_norm_",
    "freeze",
    "keep_rows",
    "load",
    "prefetch",
    "save",
]
