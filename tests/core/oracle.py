"""A case's network and loss, written in PyTorch."""

import minidl as dl


def torch_module(torch, layer):
    name = {"Dense": "Linear"}.get(type(layer).__name__, type(layer).__name__)
    return getattr(torch.nn, name)(**vars(layer))


def torch_network(torch, case):
    twin = torch.nn.Sequential(*(torch_module(torch, layer) for layer in case.layers)).double()
    state = case.objective("numpy").model.state_dict()
    twin.load_state_dict({name: torch.from_numpy(a) for name, a in state.items()})
    return twin


def torch_objective(torch, case):
    """f, and the weights that it depends on."""
    F, twin = torch.nn.functional, torch_network(torch, case)
    z, y = twin(torch.from_numpy(case.x).double()), torch.from_numpy(case.y)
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
