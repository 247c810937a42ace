import minidl as dl


def make():
    return [dl.Dense(4, 4), dl.Tanh(), dl.Dense(4, 2)]
