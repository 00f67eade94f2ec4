"""The network, its text and its checkpoints.

Shapes: B objects, P patches, G points per patch, K regions, D encoder width, H language-model
width, T tokens, V vocabulary.
"""

import logging

# transformers imports torchao, which then warns about optional GPU kernels and its own use of torch.
logging.getLogger("torchao").addFilter(lambda record: not record.getMessage().startswith("Failed to load"))
logging.getLogger("torch.utils._pytree").addFilter(lambda record: "Enum subclass" not in record.getMessage())
