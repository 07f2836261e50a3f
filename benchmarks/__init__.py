"""Speed and memory against peers, in one run, with equal threads and checked outputs."""

GROUPS = {
    "focal-forward": "focal_loss.forward",
    "focal-copy": "focal_loss.against_a_copy",
    "focal-backward": "focal_loss.backward",
    "focal-variants": "focal_loss.variants",
    "focal-fast": "focal_loss.fast_mode",
    "pool": "operators.dual_max_pool",
    "flip": "operators.flip",
    "flip-images": "operators.flip_images",
    "swish": "operators.swish",
    "matmul": "matmul.against_openblas",
    "matmul-thin": "matmul.thin_and_int8",
    "attention": "attention.speed",
    "attention-memory": "attention.memory",
    "layers": "layers.memory_bound",
    "own-softmax": "layers.own_softmax",
    "pooling": "layers.pooling",
    "irregular": "irregular.against_pytorch",
    "training": "training.speed",
    "training-memory": "training.memory",
    "calls": "overheads.cached_calls",
    "compiles": "overheads.first_compiles",
    "scaling": "overheads.scaling",
    "graphs": "graphs.growth",
    "networks": "networks.speed",
    "network-accuracy": "networks.accuracy",
    "network-compiles": "networks.compiles",
    "network-memory": "networks.memory",
    "open-kernels": "open_extents.kernels",
    "open-resnet": "open_extents.resnet",
    "views": "open_extents.views",
}
"""Each group is a function that takes a number of rounds and yields rows. Naming one imports nothing."""

SLOW_GROUPS = {
    "open-recogniser": "open_extents.recogniser",
    "open-npus": "open_extents.on_npus",
    "npu-rows": "gathers_npu.rows",
    "npu-fused-rows": "gathers_npu.fused",
    "npu-elements": "gathers_npu.elements",
    "fasttext-training": "fasttext.training",
    "fasttext-prediction": "fasttext.prediction",
    "fasttext-scaling": "fasttext.scaling",
    "tuning-search": "tuning.against_exhaustive_search",
    "tuning-metaschedule": "tuning.against_metaschedule",
}
"""These take long or need more than Python packages, and run only when they are named."""
