"""Train a classifier on imbalanced digits, with our focal loss and with the plain PyTorch formula.

    pip install '.[examples,torch]'    # in a clone
    python examples/models/train_digits.py

The data is the UCI set of handwritten digits that comes with scikit-learn. The digits 0, 1 and 2 are
the classes, with only a fifth of their images kept, and all others are background.
"""

import statistics
import time

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits

from compiler_ops.torch import sigmoid_focal_loss

CLASSES, STEPS = 3, 300


def plain_focal_loss(logits, labels, gamma=2.0, alpha=0.25):
    targets = F.one_hot(labels, CLASSES + 1)[:, :CLASSES].float()
    p = logits.sigmoid()
    miss = p * (1 - targets) + (1 - p) * targets
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    balance = alpha * targets + (1 - alpha) * (1 - targets)
    return (balance * miss**gamma * entropy).sum() / len(labels)


def train(loss_of, images, labels):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.Tanh(), torch.nn.Linear(32, 3))
    optimiser = torch.optim.SGD(model.parameters(), lr=1.0, momentum=0.9)
    curve, seconds = [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = loss_of(model(images), labels)
        loss.backward()
        optimiser.step()
        seconds.append(time.perf_counter() - start)
        curve.append(loss.item())
    return model, torch.tensor(curve), statistics.median(seconds)


def main():
    digits = load_digits()
    images = torch.tensor(digits.data / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target).clamp(max=CLASSES)
    kept = (labels == CLASSES) | (torch.arange(len(labels)) % 5 == 0)

    model, ours, our_step = train(sigmoid_focal_loss, images[kept], labels[kept])
    _, plain, plain_step = train(plain_focal_loss, images[kept], labels[kept])
    torch.testing.assert_close(ours, plain, rtol=1e-3, atol=0)

    print(f"{(labels[kept] < CLASSES).sum()} positives among {kept.sum()} images")
    print("step      ours     plain")
    for step in range(0, STEPS, STEPS // 6):
        print(f"{step:4} {ours[step]:9.6f} {plain[step]:9.6f}")
    found = (model(images[~kept]).argmax(1) == labels[~kept]).float().mean()
    print(f"{found:.0%} of the positives that were left out get the right class")
    print(
        f"a step takes {1e6 * our_step:.0f} us with ours, {1e6 * plain_step:.0f} us with the plain one"
    )


if __name__ == "__main__":
    main()
