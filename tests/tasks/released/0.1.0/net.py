import minidl as dl


def make():
    return [dl.Dense(3, 4), dl.Tanh(), dl.Dense(4, 2)]
