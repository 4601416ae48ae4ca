"""Writes assay.csv, of NCI molecules that RDKit ships, and a checkpoint that is trained on it."""

from pathlib import Path

import pandas as pd
import torch
from gin import GIN, featurise
from rdkit import RDConfig
from torch_geometric.data import Batch

torch.manual_seed(0)
smiles = pd.read_csv(Path(RDConfig.RDDataDir, "NCI", "first_5K.smi"), sep="\t", header=None)[0]
table = pd.DataFrame({"Structure": smiles, "Active": smiles.str.contains("[N+]([O-])=O", regex=False) * 1})
table = table[(table["Active"] == 1) | ~smiles.str.contains("+", regex=False)].groupby("Active").head(60)
table.to_csv("assay.csv", index=False)

graphs, labels = (
    Batch.from_data_list(list(map(featurise, table["Structure"]))),
    torch.tensor([*table["Active"]]),
)
net = GIN()
optimiser = torch.optim.Adam(net.parameters(), 0.005)
for _ in range(120):
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(net(graphs.x, graphs.edge_index, graphs.batch), labels).backward()
    optimiser.step()
torch.save(net.state_dict(), "gin.pt")
