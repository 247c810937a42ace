"""An optimizer as the manual of version 0.1.0 teaches it, around one of ours."""

from minidl import optim


class Lookahead(optim.Optimizer):
    def __init__(self, lr=0.5):
        super().__init__(lr)
        self.inner, self.slow = optim.LBFGS(memory=2), None

    def step(self, objective, w):
        if self.slow is None:
            self.slow = w.copy()
        record, alpha = self.inner.step(objective, w), self.next_lr()
        if self.t % 3 == 0:
            w[...] = self.slow = self.slow + alpha * (w - self.slow)
        return record
