"""Why the operators on boxes are timed apart."""

WORKLOADS = dict.fromkeys(
    ("roi_align", "nms", "padded_nms"),
    "neither PyTorch nor NumPy has it; `bench boxes` races roi_align and nms against torchvision",
)
