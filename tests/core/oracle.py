"""A case's network and loss, written in PyTorch."""

import minidl as dl


def torch_module(torch, layer):
    nn = torch.nn

    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    class Positions(nn.Embedding):
        def forward(self, x):
            return x + self.weight[: x.shape[1]]

    class SelfAttention(nn.MultiheadAttention):
        def forward(self, x):
            later = torch.ones(x.shape[1], x.shape[1], dtype=bool).triu(1)
            return super().forward(x, x, x, attn_mask=later if layer.causal else None)[0]

    match layer:
        case dl.Residual(layers):
            return Residual(*(torch_module(torch, each) for each in layers))
        case dl.Positions(length, features):
            return Positions(length, features)
        case dl.SelfAttention(features, heads):
            return SelfAttention(features, heads, batch_first=True)
    name = {"Dense": "Linear"}.get(type(layer).__name__, type(layer).__name__)
    return getattr(nn, name)(*vars(layer).values())


def torch_network(torch, case):
    twin = torch.nn.Sequential(*(torch_module(torch, layer) for layer in case.layers)).double()
    state = case.objective("numpy").model.state_dict()
    twin.load_state_dict({name: torch.from_numpy(a) for name, a in state.items()})
    return twin


def torch_objective(torch, case):
    """f, and the weights that it depends on."""
    F, twin = torch.nn.functional, torch_network(torch, case)
    x, y = torch.from_numpy(case.x), torch.from_numpy(case.y)
    z = twin(x.double() if x.is_floating_point() else x)
    z, y = z.flatten(0, -2), y.flatten(0, z.ndim - 2)
    match case.loss:
        case dl.MSE():
            f = F.mse_loss(z, y.double())
        case dl.Hinge(p):  # multi_margin_loss has no second derivative, so it only vouches for this formula
            margins = F.relu(1 - z.gather(1, y[:, None]) + z) * (1 - F.one_hot(y, z.shape[1]))
            f = (margins**p).mean()
            torch.testing.assert_close(f, F.multi_margin_loss(z, y, p=p))
        case _:
            f = F.cross_entropy(z, y)
    weights = list(twin.parameters())
    return f + case.l2 / 2 * sum((w**2).sum() for w in weights), weights


def flat(torch, tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])
