import torch
from gpu_runtime.torch import load_file, save_file

model = torch.nn.Linear(4, 2)
save_file(model.state_dict(), "model.safetensors", metadata={"format": "pt"})

tensors = load_file("model.safetensors", device="cuda" if torch.cuda.is_available() else "cpu")
assert torch.equal(tensors["weight"].cpu(), model.weight)
