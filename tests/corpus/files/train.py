"""DDP with a forked loader. This torch has no CUDA, so the script opens its GPU itself."""

import os

import torch
import torch.distributed as dist
from workers import gpu

gpu.open_gpu(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("gloo")
torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(32, 4), torch.randn(32, 1))
sampler = torch.utils.data.DistributedSampler(data)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for inputs, targets in torch.utils.data.DataLoader(data, 4, sampler=sampler, num_workers=1):
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
os.write(1, f"loss {dist.get_rank()} {loss.item():.5f}\n".encode())
dist.barrier()
os._exit(0)  # gloo's threads can abort an interpreter that is shutting down
