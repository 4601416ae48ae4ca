"""Writes images/ of noise with a green or a red square, and a checkpoint that tells them apart."""

from pathlib import Path

import torch
from net import Net
from torchvision.utils import save_image

torch.manual_seed(0)
images, labels = torch.rand(64, 3, 32, 32) / 2, torch.arange(64) % 2
for number, (image, label) in enumerate(zip(images, labels, strict=True)):
    top, left = torch.randint(22, [2])
    image[1 - label, top : top + 10, left : left + 10] = 1
    (folder := Path("images", ["green", "red"][label])).mkdir(parents=True, exist_ok=True)
    save_image(image, folder / f"{number}.png")

net = Net()
optimiser = torch.optim.Adam(net.parameters(), 0.02)
for _ in range(60):
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(net(images), labels).backward()
    optimiser.step()
torch.save({"model": net.state_dict(), "optimiser": optimiser.state_dict(), "epoch": 60}, "net.pt")
